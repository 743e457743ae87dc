import copy

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from nlvideo import create_model
from nlvideo.data.training_clips import Batch, Sample
from nlvideo.devices.world import World
from nlvideo.models.inference import norms_of
from nlvideo.nn.insert import blocks_of
from nlvideo.training.config import Training
from nlvideo.training.inputs import augmented
from nlvideo.training.learner import Learner
from nlvideo.training.precise_bn import PreciseStatistics
from tests.helpers import FUNCTIONS, awaken


def batch(size=4):
    frames = torch.randint(256, (size, 4, 32, 32, 3), dtype=torch.uint8)
    return Batch([Sample(clip, []) for clip in frames], torch.eye(3)[torch.arange(size) % 3])


def frames_of(data):
    return torch.stack([sample.content for sample in data.samples])


def tiny(f="embedded_gaussian", **options):
    return awaken(create_model("c2d_tiny", 3, ["res2.1", "res3.0"], nl_f=f, **options))


def learnt(model):
    return {key: value for key, value in model.state_dict().items() if "tracked" not in key}


def learner(model, world=None, **keys):
    config = Training(**{"batch_size": 4, "dropout": 0, "warmup": 0, **keys})
    return Learner(model, config, world or World(), pretrained=True)


def test_an_update_is_plain_nesterov_sgd_with_no_decay_on_norms():
    ours, data = tiny(), batch()
    plain = copy.deepcopy(ours).train()
    plain.dropout.p = 0
    groups = [
        {
            "params": [p for n, p in plain.named_parameters() if ("norm" in n) == is_norm],
            "weight_decay": decay,
        }
        for is_norm, decay in ((True, 0), (False, 0.1))
    ]
    optimizer = torch.optim.SGD(groups, 0.01, 0.9, nesterov=True)
    training = learner(
        ours,
        optimizer="sgd",
        lr=0.01,
        weight_decay=0.1,
        schedule="step",
        clip_grad=1,
        label_smoothing=0.1,
    )
    for step in range(2):
        training.step([data], step, 100)
        logits = plain(plain.normalise(frames_of(data)))
        F.cross_entropy(logits, data.targets.argmax(1), label_smoothing=0.1).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    assert_close(learnt(ours), learnt(plain), rtol=1e-3, atol=1e-5)
    assert ours.stem.norm.num_batches_tracked == 2


def test_accumulation_equals_one_pass_when_norms_are_frozen():
    whole, data = tiny(), batch()
    parts, first = copy.deepcopy(whole), copy.deepcopy(whole)
    learner(whole, bn="frozen", optimizer="sgd").step([data], 0, 1)
    pieces = [Batch(data.samples[part], data.targets[part]) for part in (slice(1), slice(1, 4))]
    learner(parts, bn="frozen", optimizer="sgd").step(pieces, 0, 1)
    assert_close(whole.state_dict(), parts.state_dict())
    assert_close(*([n.state_dict() for n in norms_of(m).values()] for m in (whole, first)))
    assert not torch.equal(whole.stem.conv.weight, first.stem.conv.weight)


def test_recomputing_activations_changes_nothing():
    models, data = [model := tiny(), copy.deepcopy(model)], batch()
    for model, checkpointing in zip(models, (False, True), strict=True):
        learner(model, checkpointing=checkpointing).step([data], 0, 1)
    assert_close(*(model.state_dict() for model in models))


@pytest.mark.parametrize("f", FUNCTIONS)
@pytest.mark.parametrize(("bn", "norm"), [("train", True), ("frozen", True), ("frozen", False)])
def test_new_blocks_wake_within_three_steps(f, bn, norm):
    model = create_model("c2d_tiny", 3, ["res2.0", "res3.0"], nl_f=f, nl_norm=norm)
    config, blocks = Training(bn=bn, freeze="res2", batch_size=4), blocks_of(model)
    training = Learner(model, config, World(), pretrained=True, new_blocks=blocks)
    for step in range(3):
        training.step([batch()], step, 100)
    for block in blocks.values():
        x = torch.randn(2, block.channels, 2, 4, 4)
        assert not torch.equal(block(x), x)
        (gradient,) = torch.autograd.grad(block(x).square().sum(), block.g.weight)
        assert gradient.any()  # so the layers before the zero now learn too
    assert not model.stem.conv.weight.requires_grad


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_overflowing_step_leaves_no_trace(optimizer, precision):
    training = learner(model := tiny(), optimizer=optimizer, precision=precision)
    before = {k: v.clone() for k, v in model.state_dict().items() if "tracked" not in k}
    with model.res3[1].register_forward_pre_hook(lambda _, x: x[0] * torch.inf):
        assert not training.step([batch()], 0, 9)[0].isfinite()
    assert_close({key: model.state_dict()[key] for key in before}, before, rtol=0, atol=0)
    training.step([batch()], 1, 9)
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())


@pytest.mark.parametrize("f", FUNCTIONS)
def test_a_step_under_bf16_is_close_to_fp32(f):
    model, data = tiny(f), batch(8)
    losses = [
        learner(copy.deepcopy(model), precision=p).step([data], 0, 1)[0] for p in ("bf16", "fp32")
    ]
    assert_close(*losses, rtol=0.05, atol=0)


@pytest.mark.parametrize("f", FUNCTIONS)
def test_a_step_never_reads_the_device(f, monkeypatch):
    """Meta tensors hold no values, so a synchronisation or a stray CPU tensor raises."""
    # torch has no fused optimiser for the meta device.
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda self: None)
    training = learner(tiny(f), World(device=torch.device("meta")), mixup=0.2, cutmix=1.0)
    assert training.step([batch(2), batch(2)], 0, 1).device.type == "meta"


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_mixing_blends_clips_as_it_blends_labels(kind):
    clips = torch.arange(2.0).view(2, 1, 1, 1, 1).expand(2, 3, 4, 32, 32)
    mixed, targets = learner(tiny(), **{kind: 5.0}).inputs.mixed(clips, torch.eye(2))
    assert_close(mixed.mean((1, 3, 4)), targets[:, 1:].expand(2, 4))
    assert 0 < targets[0, 1] < 1


def test_precise_statistics_are_those_of_all_the_batches():
    model, clips = tiny().train(), [torch.randn(n, 3, 2, 32, 32) + n for n in (2, 3)]
    statistics = PreciseStatistics(model)
    for part in clips:
        statistics.observe(part)
    statistics.apply(World())
    inputs = model.stem.conv(torch.cat(clips))
    assert_close(model.stem.norm.running_mean, inputs.mean((0, 2, 3, 4)))
    assert_close(model.stem.norm.running_var, inputs.var((0, 2, 3, 4), correction=0))


def test_the_head_and_each_layer_learn_at_their_own_rates():
    """AdamW's first update moves every weight by its learning rate."""
    model = tiny()
    before = copy.deepcopy(model).state_dict()
    keys = {"lr": 1e-3, "head_lr_scale": 4, "layer_decay": 0.5, "weight_decay": 0, "bn": "frozen"}
    learner(model, **keys).step([batch()], 0, 100)
    expected = {
        "head.weight": 4,
        "res3.0.non_local.g.weight": 1,
        "res5.1.b.conv.weight": 0.5,
        "res5.0.b.conv.weight": 0.25,
        "stem.conv.weight": 0.5**9,
    }
    moved = {key: float((model.state_dict()[key] - before[key]).abs().max()) for key in expected}
    assert moved == pytest.approx({key: 1e-3 * n for key, n in expected.items()}, rel=0.03)


def test_a_frozen_norm_is_folded_with_the_same_gradients(monkeypatch):
    layer, x = tiny().res3[0].a.eval(), torch.randn(2, 8, 2, 6, 6, requires_grad=True)
    plain = layer.norm(F.conv3d(x, layer.conv.weight, None, (1, 2, 2), (0, 1, 1)))
    monkeypatch.setattr(F, "batch_norm", lambda *_: pytest.fail("the norm ran"))
    folded, inputs = layer(x), [x, *layer.parameters()]
    assert_close(folded, plain)
    gradients = [torch.autograd.grad(y.square().sum(), inputs) for y in (folded, plain)]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_the_weight_average_is_the_weighted_mean_of_the_steps():
    training, history = learner(tiny(), ema=0.5, lr=0.01), []
    for step in range(3):
        training.step([batch()], step, 100)
        history.append(copy.deepcopy(training.model.state_dict()))
    for key in "head.weight", "stem.norm.running_mean":
        expected = (history[0][key] + 2 * history[1][key] + 4 * history[2][key]) / 7
        assert_close(training.scored_model.state_dict()[key], expected)


@pytest.mark.parametrize("kind", ["colour", "randaugment"])
def test_augmentation_follows_its_seed_and_treats_all_frames_alike(kind):
    still = torch.randint(256, (1, 16, 16, 3), dtype=torch.uint8).repeat(4, 1, 1, 1)
    state, clips = torch.get_rng_state(), [augmented(kind, seed, still) for seed in range(8)]
    assert all((clip == clip[0]).all() and clip.dtype == torch.uint8 for clip in clips)
    assert len({clip.numpy().tobytes() for clip in clips}) > 5
    assert torch.equal(augmented(kind, 3, still), clips[3])
    assert torch.equal(torch.get_rng_state(), state)


def test_schedules():
    stepped = Training(schedule="step", warmup=0)
    rates = [stepped.lr_factor(step, 400_000) for step in (0, 149_999, 150_000, 300_000)]
    assert rates == pytest.approx([1, 1, 0.1, 0.01])
    rates = [Training().lr_factor(step, 100) for step in (0, 10, 55, 99)]
    assert rates == pytest.approx([1 / 11, 1, 0.5, 0], abs=1e-3)
    assert Training(warmup=0.9).lr_factor(0, 1) > 0


@settings(derandomize=True, database=None)
@given(st.integers(1, 70), st.integers(1, 9), st.integers(1, 9))
@example(8, 1, 3)
def test_ranks_share_a_batch_whole_and_never_exceed_the_micro_batch(size, micro, ranks):
    ranks, config = min(ranks, size), Training(batch_size=size, micro_batch=micro)
    passes = [config.passes(rank, ranks) for rank in range(ranks)]
    assert [n for rank in passes for clips in rank for n in clips] == list(range(size))
    assert all(passes)
    assert all(0 < len(clips) <= micro for rank in passes for clips in rank)
