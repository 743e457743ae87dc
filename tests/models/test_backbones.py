from dataclasses import replace

import pytest
import torch
import torchvision
from torch.testing import assert_close

from nlvideo import UserError, create_model, load_model, save_model
from nlvideo.clips import Clip
from nlvideo.models.backbones.resnet import RESNETS, STEMS
from nlvideo.models.build import build
from nlvideo.models.cost import measure
from nlvideo.models.inference import for_inference, norms_of
from nlvideo.nn.insert import blocks_of
from tests.helpers import FUNCTIONS, awaken


@pytest.mark.parametrize(
    ("name", "at", "stem", "frames", "parameters", "giga"),
    [
        ("c2d_r50", "none", "paper", 32, 24_327_632, 20.44),
        ("c2d_r50", "one", "caffe2_32x2", 32, 26_429_392, 21.42),
        ("c2d_r50", "five", "caffe2_8x8", 8, 31_686_096, 27.42),
        ("c2d_r50", "ten", None, 8, 39_044_560, 35.75),
        ("c2d_r50", "res2", "caffe2_32x2", 32, 24_459_856, 58.33),
        ("c2d_r50", "res3", "caffe2_32x2", 32, 24_854_224, 22.52),
        ("c2d_r50", "res5", "caffe2_32x2", 32, 32_725_456, 21.22),
        ("i3d_r50", "none", None, 8, 28_043_472, 28.41),
        ("i3d_r50", "five", None, 8, 35_401_936, 36.54),
        ("i3d3x3_r50", "none", None, 8, 33_433_808, 34.37),
        ("c2d_r101", "none", None, 8, 43_319_760, 34.34),
        ("c2d_r101", "one", None, 8, 45_421_520, 35.53),
        ("c2d_r101", "five", None, 8, 50_678_224, 42.47),
        ("c2d_r101", "ten", None, 8, 58_036_688, 50.60),
        ("i3d_r101", "none", None, 8, 51_754_192, 46.96),
        ("i3d_r101", "five", "caffe2_32x2", 32, 59_112_656, 59.51),
        ("i3d3x3_r101", "none", None, 8, 63_042_768, 57.54),
        ("slow_r50", "none", None, 8, 32_454_096, 54.52 * (224 / 256) ** 2),
    ],
)
def test_sizes_equal_the_released_networks(name, at, stem, frames, parameters, giga):
    with torch.device("meta"):
        model = create_model(name, 400, at, stem=stem)
    counted = measure(model, Clip(frames=frames))
    assert counted == (parameters, pytest.approx(giga * 1e9, abs=1e7))


@pytest.mark.parametrize(
    ("name", "frames", "middle"),
    [
        ("c2d_r18", 2, slice(None)),
        ("c2d_r50", 2, slice(None)),
        ("i3d_r18", 32, slice(7, 9)),
        ("i3d_r50", 48, slice(11, 13)),
        ("i3d3x3_r50", 48, slice(11, 13)),
    ],
)
def test_inflation_matches_torchvision_on_a_still_video(name, frames, middle):
    flat = awaken(torchvision.models.get_model(f"resnet{name[-2:]}")).eval()
    torch.save(flat.state_dict(), "flat.pth")
    model, image = create_model(name, 5, "one", init="flat.pth").eval(), torch.randn(1, 3, 32, 40)
    with torch.no_grad():
        expected = torch.nn.Sequential(*list(flat.children())[:-2])(image)
        features = model.features(image[:, :, None].repeat(1, 1, frames, 1, 1))[:, :, middle]
    assert_close(features, expected[:, :, None].expand_as(features), rtol=1e-3, atol=1e-4)


def test_blocks_are_identities_in_a_new_model():
    for block in blocks_of(create_model("c2d_r50", 3, "five")).values():
        x = torch.randn(2, block.channels, 2, 2, 2)
        assert torch.equal(block(x), x)


@pytest.mark.parametrize("stem", STEMS)
@pytest.mark.parametrize("crop", [32, 50, 66, 112])
def test_the_test_window_is_the_training_crops_map(stem, crop):
    spec = create_model("c2d_tiny", 3, stem=stem).spec
    model = awaken(build(replace(spec, clip=Clip(crop=crop)))).eval()
    clips = torch.randn(2, 3, 1, crop, crop)
    assert model.features(clips).shape[3] == model.window()
    assert_close(model.probabilities(clips), model(clips).softmax(1))


def test_the_test_head_averages_a_softmax_for_each_window():
    model = awaken(build(replace(create_model("c2d_tiny", 3).spec, clip=Clip(crop=64)))).eval()
    clips = torch.randn(1, 3, 4, 96, 128)
    maps = model.features(clips)
    windows = [maps[..., y : y + 2, x : x + 2].mean((2, 3, 4)) for y in range(2) for x in range(3)]
    assert_close(model.probabilities(clips), sum(model.head(w).softmax(1) for w in windows) / 6)


@pytest.mark.parametrize(
    ("name", "at", "f"),
    [
        *(("c2d_tiny", ["res2.0", "res4.1"], f) for f in FUNCTIONS),
        ("i3d_r18", "one", "gaussian"),
        ("x3d_s", ["blocks.2.res_blocks.1"], "dot_product"),
        ("r2plus1d_r50", ["blocks.3"], "embedded_gaussian"),
    ],
)
def test_folding_and_saving_keep_the_outputs(name, at, f):
    model, clips = awaken(create_model(name, 3, at, nl_f=f)).eval(), torch.randn(2, 3, 4, 32, 48)
    with torch.no_grad():
        expected = model(clips)
        assert_close(for_inference(model)(clips), expected, rtol=1e-3, atol=1e-4)
        save_model(model, "w.safetensors")
        assert_close(load_model("w.safetensors")(clips), expected)
    assert name not in RESNETS or not norms_of(for_inference(model))


def test_a_placement_that_does_not_fit_names_those_that_do():
    with pytest.raises(UserError, match=r"five does not fit c2d_r18.*none, res2.*one.*res4\.1"):
        create_model("c2d_r18", 3, "five")
