"""Where keys disagree: what was typed, then the experiment, then the checkpoint."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from nlvideo import create_model, insert_non_local, load_model, save_model
from nlvideo.api import plan_job
from nlvideo.config.resolve import plan_training
from nlvideo.config.sweeps import expand
from nlvideo.devices import precision
from tests.helpers import awaken, results_of, train


def test_an_experiment_beats_the_checkpoint_unless_it_only_sizes_a_fine_tune(said):
    save_model(create_model("c2d_r18", 3), "plain.safetensors")

    def planned(*keys):
        spec = plan_job("train", ["init=plain.safetensors", *keys]).spec
        return spec.name, len(spec.blocks), spec.clip.frames

    assert planned() == ("c2d_r18", 0, 8)
    assert "sets model=c2d_r18, nl.at=none" in said[-1]
    assert planned("experiment=paper/i3d_nl_r50") == ("i3d_r50", 5, 32)
    assert planned("experiment=paper/i3d_nl_r50", "inherit=always") == ("c2d_r18", 0, 8)
    assert planned("experiment=small") == ("c2d_r18", 0, 8)
    assert "clip.frames=8" in said[-1]
    assert planned("experiment=small", "nl.at=one", "clip.frames=2") == ("c2d_r18", 1, 2)
    assert planned("inherit=false") == ("i3d_r50", 5, 8)


def test_create_model_and_training_plan_the_same_blocks():
    with torch.device("meta"):
        blocks = create_model("c2d_r50", 3, "five", nl_group_frames=4).spec.blocks
    assert blocks == plan_job("train", ["model=c2d_r50", "nl.group_frames=4"]).spec.blocks
    assert [block.group_frames for block in blocks.values()] == [4, 4, 0, 0, 0]


def test_an_ablation_keeps_the_demos_block_where_it_learns():
    jobs = expand("train", ["experiment=demo", "ablation=2a"], None).jobs.values()
    sites = [list(plan_training(keys.typed, keys.preset).spec.blocks) for keys in jobs]
    assert sites == [[]] + [["res3.0"]] * 4


def test_blocks_inserted_into_our_own_model_are_saved_with_it():
    clips = torch.randn(1, 3, 4, 32, 32)
    model = insert_non_local(create_model("c2d_tiny", 3), ["res3.1", "res4"], clips, f="gaussian")
    save_model(awaken(model).eval(), Path("model.safetensors"))
    assert_close(load_model("model.safetensors")(clips), model(clips))


@pytest.mark.parametrize(
    ("native", "name", "expected"),
    [(True, "c2d_r18", "bf16"), (True, "c2d_tiny", "fp32"), (False, "c2d_r18", "fp32")],
)
def test_bf16_is_chosen_where_it_is_native_and_pays(native, name, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": native})
    with torch.device("meta"):
        model = create_model(name)
    assert precision.resolve_precision("auto", torch.device("cpu"), model) == expected


def test_a_run_resumes_in_the_precision_that_it_resolved(colours, stopped, monkeypatch, said):
    stopped(colours, "run")
    monkeypatch.setattr(precision, "has_native_bf16", lambda _: True)
    monkeypatch.setattr(precision, "_MIN_PARAMETERS_FOR_BF16", 0)
    train(colours, "run")
    train(colours, "new", "train.steps=1")
    assert [results_of(run)["precision"] for run in ("run", "new")] == ["fp32", "bf16"]
    assert any("Training in bf16 on the CPU" in sentence for sentence in said)
