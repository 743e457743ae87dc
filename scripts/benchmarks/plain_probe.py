"""What a user could write with transformers alone: a frozen X-CLIP and a linear classifier.

It reads as many views as `experiment=transfer` does: two of each training video, and three crops
of each validation video. Its arguments are a folder that holds train/ and val/, and bf16 or fp32.
"""

import sys
from pathlib import Path

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torchcodec.decoders import VideoDecoder
from torchvision.transforms import v2
from transformers import XCLIPModel

root, in_bf16 = Path(sys.argv[1]), sys.argv[2] == "bf16"
network = XCLIPModel.from_pretrained("microsoft/xclip-base-patch32").vision_model.eval()
network.to(torch.bfloat16 if in_bf16 else torch.float32)
normalise = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
augment = v2.Compose([v2.RandomCrop(224), v2.ColorJitter(0.3, 0.3, 0.3)])


@torch.inference_mode()
def features(path: Path, training: bool) -> torch.Tensor:
    decoder = VideoDecoder(path)
    frames = decoder.get_frames_at([int((n + 0.5) * len(decoder) / 8) for n in range(8)]).data
    frames = v2.functional.resize(frames, [224])
    slack = frames.shape[3] - 224
    crops = [frames[..., :224, left : left + 224] for left in (0, slack // 2, slack)]
    views = [augment(frames), augment(frames)] if training else crops
    pixels = normalise(torch.cat(views) / 255).to(network.dtype)
    return network(pixels).pooler_output.unflatten(0, (-1, 8)).mean(1).float()


torch.manual_seed(0)
train, val = (sorted(root.glob(f"{split}/*/*")) for split in ("train", "val"))
rows = torch.cat([features(path, training=True) for path in train])
probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
probe.fit(rows, [path.parent.name for path in train for _ in range(2)])
guesses = [probe.predict_proba(features(path, training=False)).mean(0).argmax() for path in val]
hits = sum(probe.classes_[n] == path.parent.name for n, path in zip(guesses, val, strict=True))
print(f"top-1 {100 * hits / len(val):.1f}%")
