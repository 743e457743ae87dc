import json
import pickle
import re
import runpy
import sys
import types
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from nlvideo import UserError, create_model, load_model
from nlvideo.models.backbones.pytorchvideo import pytorchvideo_hub
from nlvideo.models.build import build
from nlvideo.models.foreign.convert import convert
from nlvideo.models.foreign.files import read_checkpoint
from nlvideo.models.foreign.published import PUBLISHED
from nlvideo.models.inference import norms_of
from tests.helpers import TINY, awaken, results_of


def narrow_model(at="res3", **options):
    spec = create_model("c2d_tiny", 400, at, **options).spec
    row = replace(spec.backbone, bottleneck=True, width=4, stem_kernel=5, kernels=((3, 1),) * 4)
    return awaken(build(replace(spec, backbone=row))).eval()


def caffe2_blobs(model):
    blobs = {"lr": np.float32(0.1), "model_iter": 7, "conv1_w_momentum": np.zeros(3, np.float32)}
    for key, tensor in model.state_dict().items():
        *path, kind = key.split(".")
        is_norm = path[-1] == "norm"
        endings = {"weight": "s" if is_norm else "w", "bias": "b", "running_mean": "rm"}
        if path[0] == "head":
            name = "pred"
        elif path[0] == "stem":
            name = "res_conv1_bn" if is_norm else "conv1"
        elif path[2] == "non_local":
            name = f"nonlocal_conv{path[0][3]}_{path[1]}_{'bn' if is_norm else path[3]}"
            tensor = tensor[..., None, None, None] if tensor.ndim == 2 else tensor
        else:
            branch = "branch1" if path[2] == "shortcut" else f"branch2{path[2]}"
            name = f"{path[0]}_{path[1]}_{branch}{'_bn' * is_norm}"
        if kind != "num_batches_tracked":
            blobs[f"{name}_{endings.get(kind, 'riv')}"] = tensor.contiguous().numpy()
    return blobs


def renamed(model, name_of):
    """The model's tensors as a PyTorch code base names them, given its name for each module."""
    tensors = {}
    for key, tensor in model.state_dict().items():
        *path, kind = key.split(".")
        is_kernel = "non_local" in path and tensor.ndim == 2
        tensors[f"{name_of(*path)}.{kind}"] = tensor[..., None, None, None] if is_kernel else tensor
    return tensors


def slowfast_name(*path):
    match path:
        case ["head"]:
            return "head.projection"
        case ["stem", layer]:
            return f"s1.pathway0_stem.{'bn' if layer == 'norm' else 'conv'}"
        case [stage, number, "non_local", layer]:
            layer = "bn" if layer == "norm" else f"conv_{layer}"
            return f"s{stage[3]}.pathway0_nonlocal{number}.{layer}"
        case [stage, number, branch, layer]:
            branch = "branch1" if branch == "shortcut" else f"branch2.{branch}"
            return f"s{stage[3]}.pathway0_res{number}.{branch}{'_bn' * (layer == 'norm')}"


def mmaction2_name(*path):
    if path[0] == "head":
        return "cls_head.fc_cls"
    layer = "bn" if path[-1] == "norm" else "conv"
    if path[0] == "stem":
        return f"backbone.conv1.{layer}"
    parts = {"a": "conv1", "b": "conv2", "c": "conv3", "shortcut": "downsample"}
    in_block = {"theta": "theta", "phi": "phi.0", "g": "g.0", "out": "conv_out", "norm": "conv_out"}
    part = parts.get(path[2]) or f"non_local_block.{in_block[path[3]]}"
    return f"backbone.layer{int(path[0][3]) - 1}.{path[1]}.{part}.{layer}"


def dump(content, protocol=2, path=Path("model.pkl")):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(content, protocol))
    return path


@pytest.mark.parametrize("layout", ["nested", "flat", "frozen"])
def test_caffe2_pickles(layout):
    frozen = layout == "frozen"
    model = narrow_model(stem="caffe2_8x8", nl_norm=not frozen, nl_group_frames=4 * frozen)
    for norm in norms_of(model).values() if frozen else ():
        norm.running_mean.zero_()
        norm.running_var.fill_(1 - 1e-5)
    blobs = {
        k: v for k, v in caffe2_blobs(model).items() if not (frozen and re.search("_r(m|iv)$", k))
    }
    path = dump(blobs, 0) if layout == "flat" else dump({"blobs": blobs})
    imported, clips = (
        convert(path, "caffe2/32x4" if frozen else "caffe2/8x8"),
        torch.randn(1, 3, 16, 64, 64),
    )
    assert_close(imported(clips), model(clips))
    assert (imported.classes[0], imported.spec.clip.mean) == ("abseiling", (0.45,) * 3)


@pytest.mark.parametrize(
    ("wrapper", "prefix"),
    [
        (None, ""),
        ("state_dict", "model."),
        ("model_state_dict", "_orig_mod."),
        ("model", "module."),
    ],
)
def test_slowfasts_names_in_the_usual_wrappers(wrapper, prefix):
    model, clips = narrow_model(), torch.randn(1, 3, 4, 32, 32)
    tensors = {prefix + key: tensor for key, tensor in renamed(model, slowfast_name).items()}
    torch.save({wrapper: tensors, "epoch": 3} if wrapper else tensors, "model.pyth")
    assert_close(convert(Path("model.pyth"), "slowfast/i3d")(clips), model(clips))


def test_mmaction2s_names_and_its_stored_settings():
    model = narrow_model(stem="mmaction2", nl_pool="after", nl_scale=False)
    config = """
model = dict(type='Recognizer3D', cls_head=dict(multi_class=True), made=open('ran', 'w'),
    data_preprocessor=dict(mean=[51, 102, 153], std=[255, 255, 255]))
val_pipeline = [dict(type='SampleFrames', clip_len=16, frame_interval=4),
    dict(type='CenterCrop', crop_size=112)]
"""
    torch.save({"state_dict": renamed(model, mmaction2_name), "meta": {"cfg": config}}, "model.pth")
    imported, clips = convert(Path("model.pth"), "mmaction2/i3d"), torch.randn(1, 3, 8, 32, 32)
    assert_close(imported.probabilities(clips), model(clips).sigmoid())
    clip = imported.spec.clip
    assert (clip.frames, clip.stride, clip.crop, clip.mean) == (16, 4, 112, (0.2, 0.4, 0.6))
    assert not Path("ran").exists()


def test_slowfasts_stored_settings_are_honoured_or_refused():
    model, pixels = narrow_model(), torch.randint(256, (1, 4, 32, 32, 3), dtype=torch.uint8)
    data = {"REVERSE_INPUT_CHANNEL": True, "MEAN": [0.2, 0.3, 0.4], "STD": [0.5] * 3}
    config = {"DATA": data | {"TARGET_FPS": 10}, "MODEL": {"HEAD_ACT": "sigmoid"}}
    content = {"model_state": renamed(model, slowfast_name), "cfg": json.dumps(config)}
    torch.save(content, "model.pyth")
    imported = convert(Path("model.pyth"), "slowfast/i3d")
    as_slowfast_does = ((pixels / 255 - torch.tensor(data["MEAN"])) / 0.5).flip(4).movedim(4, 1)
    found = imported.probabilities(imported.normalise(pixels))
    assert_close(found, model(as_slowfast_does).sigmoid())
    assert imported.spec.clip.fps == 10
    torch.save(content | {"cfg": "MODEL: {}\nRESNET: {STRIDE_1X1: true}"}, "model.pyth")
    with pytest.raises(UserError, match="STRIDE_1X1"):
        convert(Path("model.pyth"), "slowfast/i3d")


@pytest.mark.parametrize("name", ["c2d", "i3d", "slow"])
def test_pytorchvideos_own_models_match(name):
    theirs = awaken(getattr(pytorchvideo_hub(), f"{name}_r50")()).eval()
    torch.save({"model_state": theirs.state_dict()}, "model.pyth")
    ours, clips = (
        convert(Path("model.pyth"), f"pytorchvideo/{name}"),
        torch.randn(1, 3, 8, 224, 256),
    )
    with torch.no_grad():
        assert_close(
            ours.probabilities(clips).log(), theirs(clips).log_softmax(1), rtol=0, atol=1e-3
        )
    assert ours.spec.name == f"{name}_r50"


@pytest.mark.parametrize(
    ("case", "arguments"),
    [
        ("slowfast-i3d-nl", ["slowfast/i3d"]),
        ("slowfast-i3d-nl-caffe2", ["slowfast/i3d"]),
        ("slowfast-slow-nl-dot", ["slowfast/slow", "--f", "dot_product"]),
        ("mmaction2-i3d-nl", ["mmaction2/i3d"]),
        ("mmaction2-i3d-nl-gaussian", ["mmaction2/i3d"]),
    ],
)
def test_outputs_recorded_from_other_code_bases(case, arguments, assets, cli):
    synthetic = runpy.run_path(str(assets / "parity/synthetic.py"))
    case = json.loads((assets / f"parity/{case}.json").read_text())
    synthetic["write_checkpoint"](case, Path("theirs"))
    cli("import", "theirs", "-o", "ours.safetensors", "--preset", *arguments)
    with torch.no_grad():
        scores = load_model("ours.safetensors").probabilities(synthetic["clip"](case))[0]
    assert_close(scores.log(), torch.tensor(case["log_probabilities"]), rtol=0, atol=1e-3)


def test_a_stored_config_is_read_and_the_flag_overrides_it():
    config = "NONLOCAL:\n  INSTANTIATION: dot_product\nDATA:\n  NUM_FRAMES: 4\n"
    path = dump({"blobs": caffe2_blobs(narrow_model()), "cfg": config})
    spec = convert(path, "slowfast/i3d").spec
    assert (spec.blocks["res3.0"].f, spec.clip.frames) == ("dot_product", 4)
    typed = convert(path, "slowfast/i3d", f="embedded_gaussian", frames=16).spec
    assert (typed.blocks["res3.0"].f, typed.clip.frames) == ("embedded_gaussian", 16)


@pytest.mark.parametrize(
    ("change", "preset", "message"),
    [
        (lambda b: b.pop("res4_1_branch2b_bn_rm"), "caffe2/8x8", "missing: res4.1.b.norm"),
        (lambda b: b.pop("res4_1_branch2b_w"), "caffe2/8x8", "missing the tensor"),
        (lambda b: b.pop("nonlocal_conv3_0_phi_w"), "caffe2/8x8", "missing: res3.0.non_local.phi"),
        (lambda b: b.update(extra_w=b["pred_b"]), "caffe2/8x8", "unused: extra_w"),
        (len, "slowfast/slow", "Use slowfast/i3d"),
        (len, "mmaction2/i3d", "does not fit the names"),
        (len, "slowfast/i3", "Did you mean slowfast/i3d"),
    ],
)
def test_a_misfit_is_refused(change, preset, message):
    change(blobs := caffe2_blobs(narrow_model()))
    with pytest.raises(UserError, match=message):
        convert(dump(blobs), preset)


class Touch:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize("save", [dump, lambda content: torch.save(content, "model.pkl")])
def test_a_files_code_never_runs(save):
    save({"state_dict": {"conv1_w": Touch()}})
    with pytest.raises(UserError, match=r"io\.open.*never loaded"):
        read_checkpoint(Path("model.pkl"))
    assert not Path("ran").exists()


def test_mmengines_training_state_is_passed_over(monkeypatch):
    name = "mmengine.logging.history_buffer"
    buffer = type("HistoryBuffer", (), {"__module__": name, "mean": lambda self: 0})
    for module in "mmengine", "mmengine.logging", name:
        monkeypatch.setitem(sys.modules, module, types.ModuleType(module))
    sys.modules[name].HistoryBuffer = buffer
    log = buffer()
    log.values = np.arange(3.0)
    log.method = type("Method", (), {"__reduce__": lambda _: (getattr, (buffer, "mean"))})()
    hub_module = "mmengine.logging.message_hub"
    monkeypatch.setitem(sys.modules, hub_module, types.ModuleType(hub_module))
    hub = sys.modules[hub_module].MessageHub = type("MessageHub", (), {"__module__": hub_module})
    content = {
        "state_dict": {"w": torch.ones(2)},
        "message_hub": {"loss": log, "hub": hub()},
        "meta": {"cfg": "a"},
    }
    torch.save(content, "model.pth")
    tensors, config = read_checkpoint(Path("model.pth"))
    assert (list(tensors), config) == (["w"], "a")


def test_a_published_name_is_downloaded_once(mirror, cli, colours):
    name = "caffe2-i3d-nl-8x8"
    assert f"nlvideo fetch {name}" in cli("fetch", name, code=1).err
    served = mirror / urlsplit(PUBLISHED[name].url).path[1:]
    dump(caffe2_blobs(narrow_model("none")), path=served)
    assert "should have 5 non-local blocks" in cli("fetch", name, code=1).err
    five = ["res2.1", "res3.0", "res3.1", "res4.0", "res4.1"]
    dump(caffe2_blobs(narrow_model(five)), path=served)
    assert "CC-BY-NC" in cli("fetch", name).err
    served.unlink()
    assert "%" in cli("predict", name, colours / "val/red/val0.mp4", "--clips", 1).out
    typed = [key for key in TINY if not key.startswith(("model", "init", "nl"))]
    said = cli("train", *typed, f"init={name}", f"data.root={colours}", "run.dir=run").err
    assert "The head is replaced" in said
    assert results_of("run")["videos"]["scored"] == 6
