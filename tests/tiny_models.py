"""Networks of the transformers library with random weights, small enough for quick tests."""

from pathlib import Path

import torch

_SIZES = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 8}
_CLIP = {"image_size": 32, "num_frames": 4, "intermediate_size": 32}
KINDS = ["xclip", "videomae", "timesformer", "vjepa2"]


def write_transformer(kind, folder=None):
    """It gives the library's own model, whose files are now in `folder`."""
    import transformers

    torch.manual_seed(0)
    if kind == "xclip":
        heads = {"mit_hidden_size": 16, "mit_intermediate_size": 16, "mit_num_attention_heads": 2}
        text = {"hidden_size": 8, "num_hidden_layers": 1, "intermediate_size": 8}
        config = transformers.XCLIPConfig(
            vision_config=_SIZES | _CLIP | heads, text_config=text, projection_dim=16
        )
        model = transformers.XCLIPModel(config)
    elif kind == "vjepa2":
        predictor = {"pred_hidden_size": 12, "pred_num_attention_heads": 1}
        model = transformers.VJEPA2Model(
            transformers.VJEPA2Config(**_SIZES, **predictor, pred_num_hidden_layers=1, crop_size=32)
        )
    else:
        name = {"videomae": "VideoMAE", "timesformer": "Timesformer"}[kind]
        config = getattr(transformers, f"{name}Config")(**_SIZES, **_CLIP)
        model = getattr(transformers, f"{name}ForVideoClassification")(config)
    for parameter in model.parameters():  # many start at zero, which would hide a mistake
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(Path(folder or kind))
    return model.eval()


def library_features(kind, model, clips):
    """The mean of what the library's own forward pass gives for (B, 3, T, H, W)."""
    video = clips.transpose(1, 2)
    if kind == "xclip":
        pooled = model.vision_model(video.flatten(0, 1)).pooler_output
        return pooled.unflatten(0, (len(video), -1)).mean(1)
    if kind == "vjepa2":
        return model(video, skip_predictor=True).last_hidden_state.mean(1)
    tokens = model.base_model(video).last_hidden_state
    return tokens[:, 0] if kind == "timesformer" else tokens.mean(1)
