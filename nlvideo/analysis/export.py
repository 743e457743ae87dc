"""Write a model as one ONNX file, with a script that runs it. The file is checked first."""

import json
import logging
import mmap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim

from nlvideo.errors import UserError
from nlvideo.files import opens_with, replacing, require_ours, write_text
from nlvideo.models.classifier import Classifier
from nlvideo.models.inference import for_inference
from nlvideo.models.spec import ModelSpec
from nlvideo.plain import to_plain

_TOLERANCE = 1e-3  # of the largest logit, or of 1
_MAX_BYTES = 2 << 30  # of one ONNX file
_SCRIPT = Path(__file__).with_name("model_predict.py")
_INPUT = "(pixel / 255 - mean) / std"


class _Outputs(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        features = self.model.features(clips)
        return self.model.logits(features), self.model.score(features)


def script_of(path: Path) -> Path:
    return path.with_name(f"{path.stem}_predict.py")


def is_our_export(path: Path) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(f"): {_INPUT}".encode()) >= 0  # every release has it in the metadata


def export(model: Classifier, path: Path) -> float:
    """It gives the largest difference between onnxruntime's outputs and PyTorch's."""
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise UserError(f"Export needs {', '.join(missing)}. Run: pip install {' '.join(missing)}")
    if 4 * sum(parameter.numel() for parameter in model.parameters()) > _MAX_BYTES:
        raise UserError(
            f"{model.spec.name} is over the 2 GiB of one ONNX file. Export a smaller model."
        )
    script = _SCRIPT.read_text(encoding="utf-8")
    mark = opens_with(script.partition("\n")[0].encode())
    require_ours(script_of(path), mark, "Move it away, or choose another name with -o.")
    outputs = _Outputs(for_inference(model)).eval()
    with replacing(path) as partial:
        partial.write_bytes(_serialised(outputs, model.spec))
        error = _difference(partial, _Outputs(model).eval(), path)
    write_text(script_of(path), script)
    return error


@torch.no_grad()
def _serialised(outputs: _Outputs, spec: ModelSpec) -> bytes:
    clip, sizes = spec.clip, {0: Dim("batch")}
    shape = [2, 3, clip.frames, clip.crop, clip.crop]
    if not spec.backbone.fixed_side:  # traced large, so that no axis shrinks to a special case
        shape[3:] = max(clip.crop, 128) + 32, max(clip.crop, 128) + 96
        sizes |= {3: Dim.AUTO, 4: Dim.AUTO}
    with _quietly():
        program = torch.onnx.export(
            outputs,
            (torch.zeros(shape),),
            input_names=["clips"],
            output_names=["logits", "probabilities"],
            dynamic_shapes=(sizes,),
            verbose=False,
        )
    assert program is not None
    views = spec.fitted(spec.views)
    preprocessing = {
        **to_plain(clip),
        "short_side": clip.scaled_side,
        "input": f"float32 (batch, RGB, frames, height, width): {_INPUT}",
    }
    program.model.metadata_props.update(
        classes=json.dumps(spec.classes),
        preprocessing=json.dumps(preprocessing),
        test=json.dumps(to_plain(replace(views, short_side=views.scaled_side(clip)))),
    )
    return program.model_proto.SerializeToString()


@torch.no_grad()
def _difference(written: Path, outputs: _Outputs, path: Path) -> float:
    """On other batch sizes and frame sizes than were traced."""
    import onnxruntime

    spec = outputs.model.spec
    random = torch.Generator().manual_seed(0)
    crop, side = spec.clip.crop, spec.views.scaled_side(spec.clip)
    session = onnxruntime.InferenceSession(written, providers=["CPUExecutionProvider"])
    whole_frame = (crop, crop) if spec.backbone.fixed_side else (side * 4 // 3, side)
    largest = 0.0
    for batch, size in (1, whole_frame), (3, (crop, crop)):
        clips = torch.randn(batch, 3, spec.clip.frames, *size, generator=random)
        for found, expected in zip(
            session.run(None, {"clips": clips.numpy()}), outputs(clips), strict=True
        ):
            error = float((torch.from_numpy(found) - expected).abs().max())
            if not error <= _TOLERANCE * max(float(expected.abs().max()), 1):
                raise UserError(
                    f"onnxruntime's outputs differ from PyTorch's by {error:.3g}, so {path} was "
                    "not written. Check that the model's own outputs are finite."
                )
            largest = max(largest, error)
    return largest


@contextmanager
def _quietly() -> Iterator[None]:
    loggers = {
        logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnxscript"))
    }
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
