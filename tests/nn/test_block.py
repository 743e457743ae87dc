import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from nlvideo import NonLocalBlock, UserError
from nlvideo.nn import pairwise
from tests.helpers import EXTENTS, FUNCTIONS, awaken


def papers_sum(block, video):
    """z = x + norm(Wz y), one pair of positions at a time. Returns z, and each query's weights."""
    options, (_, _, frames, height, width) = block.options, video.shape
    same = lambda v: v  # noqa: E731
    theta, phi = block.theta or same, block.phi or same
    pooled = options.pool != "none" and options.extent != "time"
    tall, wide = (min(side, 2) if pooled else 1 for side in (height, width))
    cells = list(itertools.product(range(frames), range(height // tall), range(width // wide)))

    def key(clip, project, t, y, x):
        patch = [clip[:, t, y * tall + a, x * wide + b] for a in range(tall) for b in range(wide)]
        if options.pool == "after":
            return torch.stack([project(v) for v in patch]).amax(0)
        return project(torch.stack(patch).amax(0))

    def f(query, key):
        if options.f == "concatenation":
            return torch.cat([query, key]).dot(block.w).relu()
        if options.f == "dot_product":
            return query.dot(key)
        scaled = options.f == "embedded_gaussian" and options.scale
        return (query.dot(key) / (math.sqrt(len(key)) if scaled else 1)).exp()

    def sees(t, y, x, cell):
        group = 1 if options.extent == "space" else options.group_frames or frames
        return t // group == cell[0] // group and (options.extent != "time" or (y, x) == cell[1:])

    sums, weights = [], {}
    for clip in video:
        keys = {cell: (key(clip, phi, *cell), key(clip, block.g, *cell)) for cell in cells}
        for t, y, x in itertools.product(range(frames), range(height), range(width)):
            query = theta(clip[:, t, y, x])
            terms = {cell: f(query, keys[cell][0]) for cell in cells if sees(t, y, x, cell)}
            total = sum(terms.values()) if "gaussian" in options.f else len(terms)
            weights[t, y, x] = {cell: term / total for cell, term in terms.items()}
            sums.append(block.out(sum(w * keys[c][1] for c, w in weights[t, y, x].items())))
    z = torch.stack(sums)
    if options.norm:
        z = (z - z.mean(0)) / (z.var(0, correction=0) + 1e-5).sqrt()
        z = z * block.norm.weight + block.norm.bias
    return video + z.view(-1, frames, height, width, z.shape[1]).movedim(4, 1), weights


def assert_equals_the_sum(block, shape):
    block = awaken(block).double()
    video = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    (literal, weights), fast = papers_sum(block, video), block(video)
    assert_close(fast, literal, rtol=1e-9, atol=1e-9)
    probe, inputs = torch.randn_like(fast), [video, *block.parameters()]
    gradients = [torch.autograd.grad(z, inputs, probe) for z in (fast, literal)]
    assert_close(*gradients, rtol=1e-8, atol=1e-8)
    query = list(weights)[-1]
    drawn = block.weights(video, query)[-1]
    expected = torch.zeros_like(drawn)
    for cell, weight in weights[query].items():
        expected[cell] = weight
    assert_close(drawn, expected)


@pytest.mark.parametrize("extent", EXTENTS)
@pytest.mark.parametrize(
    ("f", "form"),
    [
        *itertools.product(["embedded_gaussian", "gaussian"], ["attention", "folded"]),
        ("dot_product", "linear"),
        ("dot_product", "folded"),
        ("concatenation", "sorted"),
    ],
)
def test_every_form_equals_the_papers_sum(f, form, extent, monkeypatch):
    monkeypatch.setattr(pairwise, "choose_form", lambda *_: form)
    assert_equals_the_sum(NonLocalBlock(6, f, extent=extent), (2, 6, 3, 3, 5))


@pytest.mark.parametrize("f", FUNCTIONS)
@pytest.mark.parametrize(
    "options",
    [
        {"pool": "after", "scale": False},
        {"pool": "none", "norm": False},
        {"group_frames": 2},
        {"group_frames": 2, "extent": "time"},
    ],
)
def test_options_equal_the_papers_sum(f, options):
    assert_equals_the_sum(NonLocalBlock(5, f, **options), (2, 5, 4, 2, 3))


@pytest.mark.parametrize("f", FUNCTIONS)
@pytest.mark.parametrize("extent", EXTENTS)
@pytest.mark.parametrize("shape", [(1, 8, 1, 1, 1), (2, 8, 1, 5, 1), (2, 8, 3, 7, 3), (2, 8, 9)])
@pytest.mark.parametrize("norm", [True, False])
def test_a_new_block_is_the_identity(f, extent, shape, norm):
    block, x = NonLocalBlock(8, f, extent=extent, norm=norm), torch.randn(shape)
    block.apply(lambda module: getattr(module, "reset_parameters", lambda: None)())
    assert torch.equal(block(x), x)


@pytest.mark.parametrize("f", FUNCTIONS)
def test_images_and_sequences_are_flat_videos(f):
    block, image = awaken(NonLocalBlock(8, f)).eval(), torch.randn(2, 8, 5, 6)
    assert_close(block(image), block(image[:, :, None])[:, :, 0])
    assert_close(block(image[:, :, 0]), block(image[:, :, :1])[:, :, 0])
    assert block(image).is_contiguous()


@pytest.mark.parametrize("f", FUNCTIONS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(2, 64, 2, 4, 4), (2, 64, 4, 10, 10)])
@pytest.mark.parametrize("low_input", [False, True])
def test_large_inputs_stay_finite_under_autocast(f, dtype, shape, low_input):
    block = awaken(NonLocalBlock(64, f))
    x = (100 * torch.randn(shape)).to(dtype if low_input else torch.float32).requires_grad_()
    with torch.autocast("cpu", dtype):
        z = block(x)
    z.float().mean().backward()
    assert z.dtype == x.dtype
    tensors = [z, x.grad, *block.buffers(), *(p.grad for p in block.parameters())]
    assert all(tensor.isfinite().all() for tensor in tensors)


@pytest.mark.parametrize("f", FUNCTIONS)
def test_no_large_matrix_is_kept(f):
    block, kept = NonLocalBlock(16, f), []
    x = torch.randn(1, 16, 4, 24, 24, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()), lambda t: t):
        block(x)
    assert max(kept) <= x.numel()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NonLocalBlock(8, "dotproduct"), "Did you mean dot_product"),
        (lambda: NonLocalBlock(8)(torch.zeros(1, 4, 3)), "channels second"),
        (lambda: NonLocalBlock(8, extent="time")(torch.zeros(1, 8, 3, 3)), "time axis"),
        (lambda: NonLocalBlock(8, group_frames=4)(torch.zeros(1, 8, 6, 2, 2)), "multiple of 4"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(UserError, match=message):
        call()
