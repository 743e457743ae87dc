"""Write a model as one ONNX file, and check it before calling it done."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from nlvideo.errors import UserError
from nlvideo.files import replacing
from nlvideo.models.classifier import Classifier
from nlvideo.models.norms import folded
from nlvideo.nn.layers import Conv
from nlvideo.plain import to_plain

_TOLERANCE = 1e-3  # of the largest logit, or of 1


class _Outputs(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model(clips)
        return logits, logits.sigmoid() if self.model.spec.multi_label else logits.softmax(-1)


def export(model: Classifier, path: Path) -> float:
    """Returns the largest difference between onnxruntime's logits and PyTorch's."""
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise UserError(f"Export needs {', '.join(missing)}. Run: pip install {' '.join(missing)}")
    import onnxruntime

    spec, plain = model.spec, folded(model)
    for module in plain.modules():
        if isinstance(module, Conv):
            module.lowered = False  # ONNX has no channels-last, so the views would be copies
    shape = 3, spec.clip.frames, spec.clip.crop, spec.clip.crop
    clips = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with replacing(path) as partial, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Outputs(plain).eval(),
            (clips[:2],),
            input_names=["clips"],
            output_names=["logits", "probabilities"],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
        assert program is not None
        preprocessing = {
            **to_plain(spec.clip),
            "short_side": spec.clip.scale,
            "input": "float32 (batch, RGB, frames, crop, crop): (pixel / 255 - mean) / std",
        }
        program.model.metadata_props.update(
            classes=json.dumps(spec.classes), preprocessing=json.dumps(preprocessing)
        )
        partial.write_bytes(program.model_proto.SerializeToString())
        session = onnxruntime.InferenceSession(partial, providers=["CPUExecutionProvider"])
        # Batch sizes other than the one that was traced.
        logits = [session.run(["logits"], {"clips": clips[:size].numpy()})[0] for size in (3, 1)]
        expected = model(clips)
        error = max(float((torch.from_numpy(y) - expected[: len(y)]).abs().max()) for y in logits)
        if not error <= _TOLERANCE * max(float(expected.abs().max()), 1):
            raise UserError(
                f"onnxruntime's logits differ from PyTorch's by {error:.3g}, so {path} was not "
                "written. Check that the model's own outputs are finite."
            )
    return error
