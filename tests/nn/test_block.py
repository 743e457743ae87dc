import functools
import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from nlvideo import NonLocalBlock, UserError
from nlvideo.nn import kernels
from nlvideo.nn.pairwise import dot_product, gaussian
from tests.helpers import EXTENTS, FUNCTIONS, awaken


def papers_sum(block, video):
    """z = x + norm(Wz y), one pair of positions at a time. Returns z, and each query's weights."""
    options, (_, _, frames, height, width) = block.options, video.shape
    theta, phi, own = block.theta, block.phi, block.pairwise
    pooled = options.pool != "none" and options.extent != "time"
    tall, wide = (min(side, 2) if pooled else 1 for side in (height, width))
    cells = list(itertools.product(range(frames), range(height // tall), range(width // wide)))

    @functools.cache
    def key(clip, project, t, y, x):
        patch = [clip[:, t, y * tall + a, x * wide + b] for a in range(tall) for b in range(wide)]
        if options.pool == "after":
            return torch.stack([project(v) for v in patch]).amax(0)
        return project(torch.stack(patch).amax(0))

    def softmax(logits):
        total = sum(logit.exp() for logit in logits)
        return [logit.exp() / total for logit in logits]

    def formula(query, queries, keys, clip):
        """`queries` are all those that see the same `keys`, which are cells."""
        embedded = [key(clip, phi, *cell) for cell in keys]
        root = math.sqrt(len(query)) if options.scale else 1
        match options.f:
            case "embedded_gaussian":
                return softmax([query.dot(k) / root for k in embedded])
            case "gaussian":
                return softmax([query.dot(k) for k in embedded])
            case "dot_product":
                return [query.dot(k) / len(keys) for k in embedded]
            case "concatenation":
                return [torch.cat([query, k]).dot(own.w).relu() / len(keys) for k in embedded]
            case "global_context":
                return softmax([own.w.dot(k) for k in embedded])
        mean_query, mean_key = sum(queries) / len(queries), sum(embedded) / len(keys)
        whitened = softmax([(query - mean_query).dot(k - mean_key) / root for k in embedded])
        unary = softmax([key(clip, own.m.dot, *cell) for cell in keys])
        return [a + b for a, b in zip(whitened, unary, strict=True)]

    def sees(t, y, x, cell):
        group = 1 if options.extent == "space" else options.group_frames or frames
        return t // group == cell[0] // group and (options.extent != "time" or (y, x) == cell[1:])

    sums, weights = [], {}
    places = list(itertools.product(range(frames), range(height), range(width)))
    for clip in video:
        queries = {place: theta(clip[:, *place]) for place in places}
        values = {cell: key(clip, block.g, *cell) for cell in cells}
        for place in places:
            keys = [cell for cell in cells if sees(*place, cell)]
            fellows = [queries[other] for other in places if sees(*place, other)]
            row = formula(queries[place], fellows, keys, clip)
            weights[place] = dict(zip(keys, row, strict=True))
            sums.append(block.out(sum(w * values[cell] for cell, w in weights[place].items())))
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
    ("f", "folded"),
    [*((f, False) for f in FUNCTIONS), ("embedded_gaussian", True), ("dot_product", True)],
)
def test_every_form_equals_the_papers_sum(f, folded, extent, monkeypatch):
    for module in gaussian, dot_product:
        monkeypatch.setattr(module, "folding_pays", lambda *_, **__: folded)
    assert_equals_the_sum(NonLocalBlock(6, f, extent=extent), (2, 6, 3, 3, 5))


@pytest.mark.parametrize("f", FUNCTIONS)
@pytest.mark.parametrize("shape", [(2, 8, 2, 4, 4), (2, 8, 4, 12, 14)])
def test_the_kernels_of_other_processors_give_the_same(f, shape, monkeypatch):
    block, x = awaken(NonLocalBlock(8, f)), torch.randn(shape, requires_grad=True)
    probe, results = torch.randn(shape), []
    monkeypatch.setattr(kernels, "_WORTH_A_CONVOLUTION", 0)
    monkeypatch.setattr(kernels, "_CHUNK_WEIGHTS", 1)
    monkeypatch.setattr(kernels, "_WIDE", 1)
    for by_convolutions in False, True:
        monkeypatch.setattr(kernels, "CONVOLUTIONS_ARE_FASTER", by_convolutions)
        z = block(x)
        results.append([z, *torch.autograd.grad(z, [x, block.g.weight], probe)])
    assert_close(*results, rtol=1e-3, atol=1e-3)


def test_fused_attention_takes_many_groups_in_pieces(monkeypatch):
    sizes, fused = [], torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(kernels, "_MAX_FUSED_GROUPS", 3)
    monkeypatch.setattr(kernels, "CONVOLUTIONS_ARE_FASTER", False)
    monkeypatch.setattr(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda q, *others, scale: sizes.append(len(q)) or fused(q, *others, scale=scale),
    )
    q, k, v = torch.randn(3, 7, 40, 2)
    assert_close(kernels.attention(q, k, v, 0.5), (q @ k.mT / 2).softmax(-1) @ v)
    assert sizes == [3, 3, 1]


@pytest.mark.parametrize("f", FUNCTIONS)
def test_class_tokens_attend_like_any_other_position(f):
    tokens = awaken(NonLocalBlock(6, f, class_tokens=1, pool="none")).eval()
    plain = NonLocalBlock(6, f, pool="none").eval()
    plain.load_state_dict(tokens.state_dict())
    x = torch.randn(2, 6, 3, 1, 1 + 16)
    assert_close(tokens(x), plain(x))
    drawn = tokens.weights(x, (1, 2, 3)).flatten(2)
    assert_close(drawn, plain.weights(x, (1, 0, 1 + 2 * 4 + 3))[:, :, 0, 1:])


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
@pytest.mark.parametrize("by_convolutions", [False, True])
@pytest.mark.parametrize("bf16", [False, True])
def test_no_large_matrix_is_kept(f, by_convolutions, bf16, monkeypatch):
    monkeypatch.setattr(kernels, "CONVOLUTIONS_ARE_FASTER", by_convolutions)
    block, kept = NonLocalBlock(16, f), []
    x = torch.randn(1, 16, 4, 24, 24, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()), lambda t: t):
        torch.autocast("cpu", enabled=bf16)(block.forward)(x)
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
