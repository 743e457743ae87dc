"""Files that release 0.1.0 wrote must open whole in every later release."""

import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from nlvideo import create_model, load_model, predict, read_frames
from tests.helpers import contents_of, full_decode, log_of, results_of


@pytest.fixture(autouse=True)
def expected(isolated):
    with tarfile.open(Path(__file__).with_name("version1.tar.xz")) as archive:
        archive.extractall(filter="data")
    return json.loads(Path("expected.json").read_text())


def split_of(folder):
    with Path(folder, "split.csv").open() as file:
        return [(row["split"], row["video"]) for row in csv.DictReader(file)]


def test_weights_predict_the_same(expected):
    for arguments, probabilities in expected["probabilities"].items():
        found = [result.probabilities for result in predict(*arguments.split())]
        assert np.allclose(found, probabilities, atol=1e-4), arguments


def test_weights_of_pytorchvideos_networks_load(expected):
    tensors = create_model("x3d_s", 2, ["blocks.2.res_blocks.1"]).state_dict()
    stored = {name: tensors[name].contiguous() for name in expected["x3d_tensors"]}
    header = {"nlvideo_format": "1", "spec": json.dumps(expected["x3d"])}
    save_file(stored, "x3d.safetensors", header)
    assert_close(load_model("x3d.safetensors").state_dict(), tensors)


def test_a_stopped_run_resumes_to_its_end_on_its_saved_split(expected, cli):
    assert "Resuming from step 6" in cli("train", *expected["keys"], "run.dir=stopped").err
    assert split_of("stopped") == split_of("finished")
    weights = [load_model(folder).state_dict() for folder in ("stopped", "finished")]
    assert_close(*weights, rtol=1e-2, atol=1e-3)  # processors round differently
    assert [row["step"] for row in log_of("stopped")] == [row["step"] for row in log_of("finished")]
    assert results_of("stopped")["videos"] == results_of("finished")["videos"]


def test_a_finished_run_is_finished_and_reported(expected, cli):
    before = contents_of("finished")
    assert "already finished" in cli("train", *expected["keys"], "run.dir=finished").err
    assert contents_of("finished") == before
    with Path("report/report.csv").open() as file:
        (old,) = csv.DictReader(file)
    cli("report", "finished", "-o", "report")
    with Path("report/report.csv").open() as file:
        (new,) = csv.DictReader(file)
    assert old.items() <= new.items()


def test_a_runs_training_videos_are_left_out_of_a_test(cli):
    cli("test", "checkpoint=finished", "data.root=videos", "run.dir=test")
    assert results_of("test")["videos"]["scored"] == 2


def test_prepared_data_is_read_and_needs_no_renewal(cli):
    path = "prepared/red/red0.mp4"
    assert np.array_equal(read_frames(path, [11, 3]), np.array(full_decode(path))[[11, 3]])
    assert "0 written, 10 already there" in cli("prepare", "videos", "prepared").out
    assert not json.loads(cli("check", "prepared", "--json").out)["prepare_would_help"]


def test_a_state_dict_with_a_concatenation_block_loads():
    model = create_model("c2d_tiny", 2, "res3", nl_f="concatenation")
    (name,) = (name for name in model.state_dict() if name.endswith(".w"))
    old = {key.replace(name, "res3.0.non_local.w"): v for key, v in model.state_dict().items()}
    model.load_state_dict(old | {"res3.0.non_local.w": torch.ones(16)})
    assert model.state_dict()[name].tolist() == [1] * 16
