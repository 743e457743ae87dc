"""Backbones with their weights. What is downloaded here comes from a server on loopback."""

import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch.testing import assert_close

import nlvideo
from nlvideo import UserError, create_model, load_model, save_model
from nlvideo.models.backbones.pytorchvideo import pytorchvideo_hub
from nlvideo.models.backbones.resnet import RESNETS
from nlvideo.models.foreign.published import PUBLISHED
from nlvideo.models.inference import for_inference, norms_of
from nlvideo.nn.insert import blocks_of
from tests.helpers import assert_same_run, awaken, make, train, weights_of
from tests.tiny_models import KINDS, library_features, write_transformer


def serve(mirror, repository, model):
    (mirror / repository).mkdir(parents=True)
    tensors = {key: value.contiguous() for key, value in model.state_dict().items()}
    save_file(tensors, mirror / repository / "model.safetensors")


def assert_saved_and_folded_alike(model, clips):
    expected = awaken(model).eval()(clips)
    save_model(model, "model.safetensors")
    assert_close(load_model("model.safetensors")(clips), expected)
    assert_close(for_inference(model)(clips), expected, rtol=1e-3, atol=1e-4)
    with torch.autocast("cpu"):
        in_bf16 = for_inference(model, dtype=torch.bfloat16)(clips)
    assert (in_bf16 - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_a_transformers_features_are_its_librarys_own(kind):
    theirs, clips = write_transformer(kind), torch.randn(2, 3, 4, 32, 32)
    sites = ["embeddings", "layers.1", "last"]
    ours = create_model(f"hf/{kind}", 3, sites, init="pretrained").eval()
    assert len(blocks_of(ours)) == 3
    assert_close(ours.features(clips).mean((2, 3, 4)), library_features(kind, theirs, clips))
    shutil.rmtree(kind)  # a weights file needs nothing else
    assert_saved_and_folded_alike(ours, clips)


@pytest.mark.parametrize(
    "name",
    [
        "test_resnet.r160_in1k",
        "test_convnext.r160_in1k",
        "test_efficientnet.r160_in1k",
        "test_vit.r160_in1k",
        "mobilenetv3_small_050.lamb_in1k",
    ],
)
@torch.no_grad()
def test_an_image_networks_features_are_timms_own(name, mirror, said):
    serve(mirror, f"timm/{name}", theirs := awaken(timm.create_model(name)).eval())
    ours = create_model(f"timm/{name}", 3, ["stem", "one", "last"], init="pretrained").eval()
    assert "MiB). Its licence is apache-2.0" in said[0]
    side = ours.spec.backbone.fixed_side or 64
    clips = torch.randn(2, 3, 2, side, side)
    frames = theirs.forward_features(clips.transpose(1, 2).flatten(0, 1))
    expected = theirs.forward_head(frames, pre_logits=True).unflatten(0, (2, 2)).mean(1)
    assert_close(ours.features(clips).mean((2, 3, 4)), expected, rtol=1e-3, atol=1e-4)
    assert_saved_and_folded_alike(ours, clips)


@pytest.mark.parametrize("kind", [*KINDS, "timm"])
def test_every_backbone_trains_resumes_predicts_and_is_drawn(kind, colours, cli, stopped):
    keys = ["nl.at=one", "train.epochs=1", "test.crops=1", "test.clips=1", "train.bn=frozen"]
    if kind == "timm":
        keys += ["model=timm/test_resnet", "clip.crop=64"]
    else:
        write_transformer(kind)
        keys += [f"model=hf/{kind}", "init=pretrained"]
    stopped(colours, "run", *keys)
    for folder in "run", "unbroken":
        train(colours, folder, *keys)
    assert_same_run("run", "unbroken")
    assert all(not norm.running_mean.any() for norm in norms_of(load_model("run")).values())
    assert any(t.any() for key, t in weights_of("run").items() if "non_local.out.weight" in key)
    assert "Prediction" in cli("attend", "run", colours / "val/red/val0.mp4").out
    assert nlvideo.predict("run", colours / "val/red/val0.mp4")[0].probabilities.shape == (3,)


def test_a_hub_model_is_fetched_once_with_its_size_and_licence(mirror, cli):
    write_transformer("videomae", mirror / "someone/tiny")
    make({"README.md": "---\nlicense: mit\n---\n"}, mirror / "someone/tiny")
    assert "MiB). Its licence is mit." in cli("fetch", "hf/someone/tiny").err
    assert "has no config.json" in cli("fetch", "hf/someone/else", code=1).err
    shutil.rmtree(mirror)
    assert create_model("hf/someone/tiny", init="pretrained").spec.clip.crop == 32


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "videomae", "auto_map": {"AutoModel": "mine.Model"}}, "hf/net needs code"),
        ({"model_type": "bert"}, "cannot drive hf/net, which is of the type bert"),
    ],
)
def test_a_model_that_we_cannot_drive_is_refused_by_name(config, message):
    make({"config.json": json.dumps(config), "mine.py": "open('ran', 'w')"}, "net")
    with pytest.raises(UserError, match=message):
        create_model("hf/net")
    assert not Path("ran").exists()


@torch.no_grad()
def test_imagenet_weights_are_downloaded_and_used(mirror, cli):
    assert "imagenet-r18" in cli("fetch", "imagenet-r18", code=1).err
    serve(mirror, "timm/resnet18.tv_in1k", flat := awaken(torchvision.models.resnet18()).eval())
    model, image = create_model("c2d_r18", init="imagenet").eval(), torch.randn(1, 3, 32, 32)
    expected = torch.nn.Sequential(*list(flat.children())[:-2])(image)
    assert_close(model.features(image[:, :, None])[:, :, 0], expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("name", "frames", "side"), [("x3d_s", 13, 160), ("c2d_r50", 8, 224)])
@torch.no_grad()
def test_kinetics_weights_are_the_published_checkpoints(name, frames, side, mirror, said):
    theirs = awaken(getattr(pytorchvideo_hub(), name)()).eval()
    path = mirror / urlsplit(PUBLISHED[f"pytorchvideo-{name[:3]}"].url).path[1:]
    path.parent.mkdir(parents=True)
    torch.save({"model_state": theirs.state_dict()}, path)
    ours, clips = (
        create_model(name, 5, "one", init="kinetics"),
        torch.randn(1, 3, frames, side, side),
    )
    assert any("Its licence is Apache-2.0" in sentence for sentence in said)
    assert (ours.spec.clip.frames, len(ours.spec.blocks)) == (frames, 1)
    seen = []
    theirs.blocks[-1].proj.register_forward_pre_hook(lambda _, x: seen.append(x[0].flatten(1)))
    ours.head.register_forward_pre_hook(lambda _, x: seen.append(x[0]))
    theirs(clips), ours.eval()(clips)
    assert_close(*seen, rtol=1e-3, atol=1e-4)


def test_kinetics_never_means_non_commercial_weights():
    names = {r.kinetics_checkpoint(with_blocks=b) for r in RESNETS.values() for b in (False, True)}
    assert {PUBLISHED[name].licence for name in names - {None}} == {"Apache-2.0"}
    with pytest.raises(UserError, match="cannot start model=c2d_r101"):
        create_model("c2d_r101", init="kinetics")
