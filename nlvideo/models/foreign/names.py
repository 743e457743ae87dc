"""Other code bases' tensor names, as rules that rewrite them into ours."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from torch import Tensor

from nlvideo.errors import UserError, first_few

# Every rule that matches is applied, in order.
Rules = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]

_IGNORED = re.compile(
    r".*_momentum|lr|model_iter|epoch|data_preprocessor\..*|.*num_batches_tracked"
)
_OURS = re.compile(
    r"(head|(stem|res[2-5]\.\d+\.(a|b|c|shortcut))\.(conv|norm)"
    r"|res[2-5]\.\d+\.non_local\.(theta|phi|g|out|norm))\.(weight|bias|running_mean|running_var)"
    r"|res[2-5]\.\d+\.non_local\.pairwise\.w"
)
_LAYER = (r"^layer(\d)", lambda m: f"res{int(m[1]) + 1}")

TORCHVISION: Rules = (
    (r"^fc\.", "head."),
    (r"^conv1\.", "stem.conv."),
    (r"^bn1\.", "stem.norm."),
    _LAYER,
    (r"\.conv([123])\.", lambda m: f".{'abc'[int(m[1]) - 1]}.conv."),
    (r"\.bn([123])\.", lambda m: f".{'abc'[int(m[1]) - 1]}.norm."),
    (r"downsample\.0", "shortcut.conv"),
    (r"downsample\.1", "shortcut.norm"),
)
CAFFE2: Rules = (
    (r"_[ws]$", ".weight"),
    (r"_b$", ".bias"),
    (r"_rm$", ".running_mean"),
    (r"_riv$", ".running_var"),  # a plain variance, despite its name
    (r"^pred\.", "head."),
    (r"^conv1\.", "stem.conv."),
    (r"^res_conv1_bn", "stem.norm"),
    (r"^nonlocal_conv(\d)_(\d+)_", r"res\1.\2.non_local."),
    (r"^res(\d)_(\d+)_branch1", r"res\1.\2.shortcut.conv"),
    (r"^res(\d)_(\d+)_branch2([abc])", r"res\1.\2.\3.conv"),
    (r"\.(conv_)?bn\.", ".norm."),
)
SLOWFAST: Rules = (
    (r"^head\.projection", "head"),
    (r"^s1\.pathway0_stem", "stem"),
    (r"^s(\d)\.pathway0_nonlocal(\d+)\.(conv_)?", r"res\1.\2.non_local."),
    (r"^s(\d)\.pathway0_res(\d+)\.branch1", r"res\1.\2.shortcut.conv"),
    (r"^s(\d)\.pathway0_res(\d+)\.branch2\.([abc])", r"res\1.\2.\3.conv"),
    (r"\.(conv_)?bn\.", ".norm."),
)
MMACTION2: Rules = (
    (r"^cls_head\.fc_cls", "head"),
    (r"^backbone\.", ""),
    (r"^conv1\.", "stem."),
    _LAYER,
    (r"\.conv([123])\.", lambda m: f".{'abc'[int(m[1]) - 1]}."),
    (r"downsample", "shortcut"),
    (r"non_local_block\.(theta|phi|g)(\.0)?\.conv", r"non_local.\1"),
    (r"non_local_block\.conv_out\.conv", "non_local.out"),
    (r"non_local_block\.conv_out", "non_local"),
    (r"non_local_block\.concat_project\.conv\.weight", "non_local.pairwise.w"),
    (r"\.bn\.", ".norm."),
)


def pytorchvideo_rules(*, pooled: bool) -> Rules:
    """A pool after res2 takes a number in the list of blocks."""
    stages = "1345" if pooled else "1234"
    return (
        (r"^blocks\.0", "stem"),
        (r"^blocks\.\d\.proj", "head"),
        (rf"^blocks\.([{stages}])\.res_blocks", lambda m: f"res{stages.index(m[1]) + 2}"),
        (r"branch1_", "shortcut."),
        (r"branch2\.(conv|norm)_([abc])", r"\2.\1"),
    )


def rename(tensors: dict[str, Tensor], rules: Rules, source: Path) -> dict[str, Tensor]:
    """Tensors under our names and in our shapes. One that no rule explains is an error."""
    renamed, unused = {}, []
    for key, tensor in tensors.items():
        if _IGNORED.fullmatch(key):
            continue
        name = key
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        if not _OURS.fullmatch(name) or name in renamed:
            unused.append(key)
        elif name.endswith(".w"):
            renamed[name] = tensor.flatten()
        elif tensor.ndim > 2 and (".non_local." in name or name.startswith("head.")):
            renamed[name] = tensor.flatten(1)
        else:
            renamed[name] = tensor.unsqueeze(2) if tensor.ndim == 4 else tensor
    if unused:
        raise UserError(
            f"{source} has tensors that would go unused: {first_few(unused, 3)}. "
            "Only C2D, I3D and Slow ResNets, and their 2D twins, can be loaded."
        )
    return renamed
