"""What a checkpoint's tensors cannot tell: a wrong choice loads cleanly and computes otherwise."""

from dataclasses import dataclass, field, replace

from nlvideo.clips import Clip
from nlvideo.models.spec import Head
from nlvideo.nn.block import BlockOptions

_GREY = Clip(mean=(0.45,) * 3, std=(0.225,) * 3)


@dataclass(frozen=True)
class Preset:
    stem: str
    kinds: tuple[str, ...]  # the kernels that it fits; without its pool, C2D runs on Slow's stem
    clip: Clip = _GREY
    block: BlockOptions = field(default_factory=BlockOptions)
    head: Head = "window"
    res3_group_frames: int = 0
    model: str | None = None  # a backbone that is no ResNet, and adopts the tensors itself


def _caffe2(stem: str, frames: int, stride: int, res3_group_frames: int = 0) -> Preset:
    clip = replace(_GREY, frames=frames, stride=stride)
    return Preset(stem, ("c2d", "i3d"), clip, res3_group_frames=res3_group_frames)


_C2D, _I3D, _SLOW = ("c2d",), ("i3d",), ("slow", "c2d")
_LATE = BlockOptions(pool="after")
PRESETS = {
    "caffe2/32x2": _caffe2("caffe2_32x2", 32, 2),
    "caffe2/8x8": _caffe2("caffe2_8x8", 8, 8),
    "caffe2/128x1": _caffe2("caffe2_32x2", 128, 1, res3_group_frames=4),
    "caffe2/32x4": _caffe2("caffe2_8x8", 32, 4, res3_group_frames=4),
    "slowfast/c2d": Preset("slowfast", _C2D),
    "slowfast/i3d": Preset("slowfast", _I3D),
    "slowfast/slow": Preset("slow", _SLOW),
    "mmaction2/c2d": Preset("caffe2_8x8", _C2D, Clip(), _LATE, "global"),
    "mmaction2/i3d": Preset(
        "mmaction2", _I3D, Clip(frames=32, stride=2), replace(_LATE, scale=False), "global"
    ),
    "mmaction2/slowonly": Preset("slow", _SLOW, Clip(), _LATE, "global"),
    "pytorchvideo/c2d": Preset("slowfast", _C2D, head="window_logits"),
    "pytorchvideo/i3d": Preset("slowfast", _I3D, head="window_logits"),
    "pytorchvideo/slow": Preset("slow", _SLOW, head="window_logits"),
    "pytorchvideo/x3d": Preset(
        "", (), replace(_GREY, frames=13, stride=6, crop=160, short_side=182), model="x3d_s"
    ),
    "pytorchvideo/r2plus1d": Preset(
        "", (), replace(_GREY, frames=16, stride=4), model="r2plus1d_r50"
    ),
}
