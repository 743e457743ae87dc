"""What a checkpoint's tensors cannot tell: a wrong choice loads cleanly and computes otherwise."""

from dataclasses import dataclass, field, replace

from nlvideo.clips import Clip
from nlvideo.models.architectures import StemName
from nlvideo.models.spec import Head
from nlvideo.nn.block import BlockOptions

_GREY = Clip(mean=(0.45,) * 3, std=(0.225,) * 3)


@dataclass(frozen=True)
class Preset:
    stem: StemName
    clip: Clip = _GREY
    block: BlockOptions = field(default_factory=BlockOptions)
    head: Head = "window"
    res3_group_frames: int = 0


_LATE = BlockOptions(pool="after")
PRESETS = {
    "caffe2/32x2": Preset("caffe2_32x2", replace(_GREY, frames=32, stride=2)),
    "caffe2/8x8": Preset("caffe2_8x8"),
    "caffe2/128x1": Preset(
        "caffe2_32x2", replace(_GREY, frames=128, stride=1), res3_group_frames=4
    ),
    "caffe2/32x4": Preset("caffe2_8x8", replace(_GREY, frames=32, stride=4), res3_group_frames=4),
    "slowfast/c2d": Preset("slowfast"),
    "slowfast/i3d": Preset("slowfast"),
    "slowfast/slow": Preset("slow"),
    "mmaction2/c2d": Preset("caffe2_8x8", Clip(), _LATE, "global"),
    "mmaction2/i3d": Preset(
        "mmaction2", Clip(frames=32, stride=2), replace(_LATE, scale=False), "global"
    ),
    "mmaction2/slowonly": Preset("slow", Clip(), _LATE, "global"),
    "pytorchvideo/c2d": Preset("slowfast", head="window_logits"),
    "pytorchvideo/i3d": Preset("slowfast", head="window_logits"),
    "pytorchvideo/slow": Preset("slow", head="window_logits"),
}
