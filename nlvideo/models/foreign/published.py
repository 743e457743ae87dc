"""Published Kinetics-400 checkpoints, by name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Published:
    url: str
    preset: str
    licence: str = "Apache-2.0"
    f: str | None = None
    frames: int | None = None  # this and the stride, if they are not the preset's
    stride: int | None = None
    blocks: int = 0  # checked on import, since some files may not be what their names say


def _caffe2(model: str, blocks: bool, clip: str) -> Published:
    start = "IN" if clip in ("32x2", "8x8") else "I3D"
    file = f"{model}_{'nonlocal' if blocks else 'baseline'}_{clip}_{start}_pretrain_400k.pkl"
    url = f"https://dl.fbaipublicfiles.com/video-nonlocal/{file}"
    return Published(url, f"caffe2/{clip}", "CC-BY-NC 4.0 (no commercial use)", blocks=5 * blocks)


def _mmaction2(
    model: str, config: str, stamp: str, clip: tuple[int, int], f: str | None = None
) -> Published:
    name = f"{model}_{config}_kinetics400-rgb"
    url = f"https://download.openmmlab.com/mmaction/v1.0/recognition/{model}/{name}/{name}_{stamp}"
    (frames, stride), blocks = clip, 5 if "-nl-" in config else 0
    return Published(
        f"{url}.pth", f"mmaction2/{model}", f=f, frames=frames, stride=stride, blocks=blocks
    )


_SLOWFAST = "https://dl.fbaipublicfiles.com/pyslowfast/model_zoo/kinetics400"
_PYTORCHVIDEO = "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics"
_MM_I3D = "imagenet-pretrained-r50{}_8xb8-32x2x1-100e"
_MM_SLOW = "r50-in1k-pre-nl-embedded-gaussian_8xb16-{}x1-steplr-150e"
_MM_C2D = "r50-in1k-pre_8xb32-{}x1-100e"

PUBLISHED = {
    **{
        f"caffe2-{model}{'-nl' * blocks}-{clip}": _caffe2(model, blocks, clip)
        for model, clips in (("c2d", ("32x2", "8x8")), ("i3d", ("32x2", "8x8", "128x1", "32x4")))
        for clip in clips
        for blocks in (False, True)
    },
    "slowfast-i3d-nl": Published(f"{_SLOWFAST}/I3D_NLN_8x8_R50.pkl", "slowfast/i3d", blocks=5),
    "slowfast-i3d": Published(f"{_SLOWFAST}/I3D_8x8_R50.pkl", "slowfast/i3d"),
    "slowfast-slow": Published(f"{_SLOWFAST}/SLOWONLY_8x8_R50.pkl", "slowfast/slow"),
    **{
        f"pytorchvideo-{model}": Published(
            f"{_PYTORCHVIDEO}/{model.upper()}_8x8_R50.pyth", f"pytorchvideo/{model}"
        )
        for model in ("c2d", "i3d", "slow")
    },
    "pytorchvideo-x3d": Published(f"{_PYTORCHVIDEO}/X3D_S.pyth", "pytorchvideo/x3d"),
    "pytorchvideo-r2plus1d": Published(
        f"{_PYTORCHVIDEO}/R2PLUS1D_16x4_R50.pyth", "pytorchvideo/r2plus1d"
    ),
    "mmaction2-i3d": _mmaction2("i3d", _MM_I3D.format(""), "20220812-e213c223", (32, 2)),
    **{
        f"mmaction2-i3d-nl-{f}": _mmaction2(
            "i3d", _MM_I3D.format(f"-nl-{f}"), stamp, (32, 2), f.replace("-", "_")
        )
        for f, stamp in (
            ("dot-product", "20220812-8e1f2148"),
            ("embedded-gaussian", "20220812-afd8f562"),
            ("gaussian", "20220812-0c5cbf5a"),
        )
    },
    "mmaction2-slowonly-nl-8x8": _mmaction2(
        "slowonly", _MM_SLOW.format("8x8"), "20220901-df42dc84", (8, 8)
    ),
    "mmaction2-slowonly-nl-4x16": _mmaction2(
        "slowonly", _MM_SLOW.format("4x16"), "20220901-cf739c75", (4, 16)
    ),
    "mmaction2-c2d-8x8": _mmaction2("c2d", _MM_C2D.format("8x8"), "20221027-3ca304fa", (8, 8)),
    "mmaction2-c2d-16x4": _mmaction2("c2d", _MM_C2D.format("16x4"), "20221027-5f382a43", (16, 4)),
}
WITHDRAWN = {"slowfast-c2d-nopool": "its file is reported to be broken. Use pytorchvideo-c2d."}
