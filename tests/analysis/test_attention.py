from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from nlvideo import create_model
from nlvideo.analysis.attention import find_attention
from nlvideo.analysis.attention_figure import draw_attention
from nlvideo.clips import Clip
from nlvideo.models.backbones.resnet import STEMS
from nlvideo.models.build import build
from nlvideo.models.inference import norms_of
from tests.helpers import EXTENTS, FUNCTIONS, awaken, encode, full_decode


def tiny(clip, at="res3", **options):
    return build(replace(create_model("c2d_tiny", 3, at, **options).spec, clip=clip)).eval()


@pytest.mark.parametrize("stem", STEMS)
@pytest.mark.parametrize("site", ["res2.0", "res3.1", "res4.0"])
def test_a_cell_lies_in_the_middle_of_the_pixels_that_it_sees(stem, site, monkeypatch):
    # With averages for maxima and positive weights, the gradient covers the receptive field.
    average = lambda x, *pool: torch.nn.functional.avg_pool2d(x, *pool)  # noqa: E731
    monkeypatch.setattr(torch.nn.functional, "max_pool2d", average)
    model, seen = tiny(Clip(), "none", stem=stem), []
    for parameter in model.parameters():
        parameter.data.fill_(0.1)
    model.get_submodule(site).register_forward_hook(lambda m, x, y: seen.append(y))
    clip = torch.ones(1, 3, 32, 240, 256, requires_grad=True)
    model.features(clip)
    cell = [side // 2 for side in seen[0].shape[2:]]
    seen[0][0, 0][tuple(cell)].backward()
    field = clip.grad[0, 0].nonzero()
    origin, step = map(np.array, model.grid(site, clip.shape[2:], seen[0].shape[2:]))
    assert ((field.amin(0) + field.amax(0)) / 2).tolist() == (origin + step * cell).tolist()


def test_arrows_end_on_the_frame_and_pixel_that_match_the_query():
    pictures = np.zeros((8, 256, 384, 3), np.uint8)
    pictures[:2, 40:56, 64:80] = pictures[6:, 184:200, 296:312] = 255
    clip = Clip(stride=1, crop=128, short_side=128, mean=(0, 0, 0))
    model = tiny(clip, nl_f="gaussian")
    for parameter in model.parameters():
        parameter.data.abs_()
    assert not norms_of(model)["stem.norm"].bias.any()  # so the black background gives no features
    model.res3[0].non_local.register_forward_pre_hook(lambda _, x: x[0] * 1e-7**0.5)
    (query,) = find_attention(model, encode("a.mp4", pictures), point=(1, 48, 72)).queries
    assert query.point == pytest.approx((0.5, 24, 36), abs=4)
    ends = sorted(point for point, _ in query.strongest[:2])
    assert ends == [pytest.approx(end, abs=8) for end in ((0.5, 24, 36), (6.5, 96, 152))]
    assert [end[0] for end in ends] == [0.5, 6.5]


@pytest.mark.parametrize(("f", "extent"), list(zip(FUNCTIONS, EXTENTS * 2, strict=True)))
def test_attention_is_drawn(f, extent):
    model = awaken(tiny(Clip(frames=4, stride=1, crop=64), nl_f=f, nl_extent=extent))
    attention = find_attention(model, encode("a.mp4", 8))
    for query in attention.queries:
        ends = {point for point, _ in query.strongest}
        assert extent != "space" or {end[0] for end in ends} == {query.point[0]}
        assert extent != "time" or {end[1:] for end in ends} == {query.point[1:]}
        assert len(ends) == min(np.count_nonzero(query.weights), 20)
    draw_attention(attention, Path("out.png"))
    assert Path("out.png").stat().st_size > 10_000
    if f == "dot_product":
        draw_attention(attention, Path("out.mp4"))
        assert len(full_decode("out.mp4")) == 4


def test_attend_refuses_what_it_cannot_draw(trained, colours, cli):
    video = colours / "val/red/val0.mp4"
    assert "res3.0" in cli("attend", trained, video, "--query", "1,20,20").out
    assert "use 0 to 47" in cli("attend", trained, video, "--query", "1,48,20", code=1).err
    assert "res3.0" in cli("attend", trained, video, "--block", "res4", code=1).err
