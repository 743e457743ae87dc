import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sklearn
from torch.nn import functional as F
from torch.testing import assert_close

from nlvideo import create_model
from nlvideo.data.training import Batch
from nlvideo.engine import metrics
from nlvideo.engine.optim import Training
from nlvideo.engine.precise_bn import PreciseStatistics
from nlvideo.engine.step import Learner
from nlvideo.engine.world import World
from nlvideo.models.norms import norms_of
from nlvideo.nn.insert import blocks_of
from tests.helpers import FUNCTIONS, awaken


def batch(size=4):
    frames = torch.randint(256, (size, 4, 32, 32, 3), dtype=torch.uint8)
    return Batch(frames, torch.eye(3)[torch.arange(size) % 3], {})


def tiny(f="embedded_gaussian", **options):
    return awaken(create_model("c2d_tiny", 3, ["res2.1", "res3.0"], nl_f=f, **options))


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
        logits = plain(plain.normalise(data.frames))
        F.cross_entropy(logits, data.targets.argmax(1), label_smoothing=0.1).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    assert_close(ours.state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-5)


def test_accumulation_equals_one_pass_when_norms_are_frozen():
    whole, data = tiny(), batch()
    parts, first = copy.deepcopy(whole), copy.deepcopy(whole)
    learner(whole, bn="frozen", optimizer="sgd").step([data], 0, 1)
    pieces = [Batch(data.frames[part], data.targets[part], {}) for part in (slice(1), slice(1, 4))]
    learner(parts, bn="frozen", optimizer="sgd").step(pieces, 0, 1)
    assert_close(whole.state_dict(), parts.state_dict())
    assert_close(*([n.state_dict() for n in norms_of(m).values()] for m in (whole, first)))
    assert not torch.equal(whole.stem.conv.weight, first.stem.conv.weight)


def test_recomputing_activations_changes_nothing():
    models, data = [model := tiny(), copy.deepcopy(model)], batch()
    for model, checkpointing in zip(models, (False, True), strict=True):
        learner(model, checkpointing=checkpointing).step([data], 0, 1)
    assert_close(*({k: v for k, v in m.state_dict().items() if "tracked" not in k} for m in models))


@pytest.mark.parametrize("f", FUNCTIONS)
@pytest.mark.parametrize("bn", ["train", "frozen", "precise", "sync"])
@pytest.mark.parametrize("norm", [True, False])
def test_new_blocks_wake_within_three_steps(f, bn, norm):
    model = create_model("c2d_tiny", 3, ["res2.0", "res3.0"], nl_f=f, nl_norm=norm)
    config, blocks = Training(bn=bn, freeze="res2", batch_size=4), blocks_of(model)
    training = Learner(model, config, World(), pretrained=True, new_blocks=blocks)
    for step in range(3):
        training.step([batch()], step, 100)
    for block in blocks.values():
        x = torch.randn(2, block.channels, 2, 4, 4)
        assert not torch.equal(block(x), x)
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
    mixed, targets = learner(tiny(), **{kind: 5.0})._mix(clips, torch.eye(2))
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


def test_schedules():
    stepped = Training(schedule="step", warmup=0)
    rates = [stepped.lr_factor(step, 400_000) for step in (0, 149_999, 150_000, 300_000)]
    assert rates == pytest.approx([1, 1, 0.1, 0.01])
    rates = [Training().lr_factor(step, 100) for step in (0, 10, 55, 99)]
    assert rates == pytest.approx([1 / 11, 1, 0.5, 0], abs=1e-3)
    assert Training(warmup=0.9).lr_factor(0, 1) > 0


@settings(derandomize=True, database=None)
@given(st.integers(1, 70), st.integers(1, 9), st.integers(1, 9))
def test_ranks_share_a_batch_whole(size, micro, ranks):
    ranks = min(ranks, size)
    shares = [Training(batch_size=size, micro_batch=micro).shares(r, ranks) for r in range(ranks)]
    assert [n for rank in shares for share in rank for n in share] == list(range(size))
    assert len(set(map(len, shares))) == 1
    assert all(0 < len(share) <= max(micro, 2) for rank in shares for share in rank)


def test_metrics_equal_scikit_learns():
    random = np.random.default_rng(0)
    scores, labels = random.random((200, 8), np.float32), random.integers(8, size=200)
    assert metrics.summarise(
        scores, np.eye(8, dtype=bool)[labels], multi_label=False
    ) == pytest.approx(
        {
            "top1": 100 * sklearn.accuracy_score(labels, scores.argmax(1)),
            "top5": 100 * sklearn.top_k_accuracy_score(labels, scores, k=5),
            "mean_class_accuracy": 100 * sklearn.balanced_accuracy_score(labels, scores.argmax(1)),
        }
    )
    confusion = metrics.confusion(scores, np.eye(8, dtype=bool)[labels])
    assert np.array_equal(confusion, sklearn.confusion_matrix(labels, scores.argmax(1)))
    tied, targets = scores.round(1), random.random((200, 8)) < 0.2
    expected = 100 * sklearn.average_precision_score(targets, tied)
    assert metrics.mean_average_precision(tied, targets) == pytest.approx(expected)
