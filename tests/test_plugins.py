"""A user's own pairwise function works wherever a built-in one does."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import nlvideo
from nlvideo.analysis.export import export
from nlvideo.nn.pairwise.base import FUNCTIONS
from tests.helpers import TINY, assert_same_run, awaken, finished, results_of, start, train

COSINE = """
import nlvideo
from torch.nn.functional import normalize

class Cosine(nlvideo.Pairwise, name="cosine"):
    def weights(self, queries, keys):
        return (10 * normalize(queries, dim=-1) @ normalize(keys, dim=-1).mT).softmax(-1)
"""

pytestmark = pytest.mark.usefixtures("own_functions")


@pytest.fixture
def tempered(own_functions):
    class Tempered(nlvideo.Pairwise, name="tempered"):
        def __init__(self, sizes):
            super().__init__(sizes)
            self.heat = torch.nn.Parameter(torch.tensor(sizes.scale))

        def weights(self, queries, keys):
            return (queries @ keys.mT * self.heat).softmax(-1)


def test_a_plugin_is_swept_reported_and_drawn_and_is_never_loaded_unasked(colours, cli):
    Path("cosine.py").write_text(COSINE)
    keys = *TINY, f"data.root={colours}", "nl.f=cosine,embedded_gaussian", "run.dir=sweep"
    cli("--plugin", "cosine.py", "train", "-m", *keys)
    run, video = "sweep/nl.f=cosine", colours / "val/red/val0.mp4"
    assert "cosine" in cli("--plugin", "cosine.py", "attend", run, video).out
    assert results_of(run)["model"] == results_of("sweep/nl.f=embedded_gaussian")["model"]
    del FUNCTIONS["cosine"]
    assert [row["nl.f"] for row in nlvideo.report("sweep")] == ["cosine", "embedded_gaussian"]
    assert "function cosine, which is not built in" in cli("predict", run, video, code=1).err


def test_a_plugin_reaches_submitits_jobs(colours):
    Path("cosine.py").write_text(COSINE)
    keys = *TINY, f"data.root={colours}", "nl.f=cosine", "run.dir=sweep"
    finished(start("--plugin", "cosine.py", "train", "-m", *keys, "hydra/launcher=submitit_local"))
    assert results_of("sweep/job")["videos"]["scored"] == 6


def test_a_class_with_parameters_reaches_other_ranks(tempered, colours):
    train(colours, "run", "nl.f=tempered", "run.devices=2")
    assert nlvideo.load_model("run").res3[0].non_local.pairwise.heat != 8**-0.5


def test_a_class_with_parameters_resumes_and_exports(tempered, colours, stopped):
    train(colours, "unbroken", "nl.f=tempered")
    stopped(colours, "run", "nl.f=tempered")
    train(colours, "run", "nl.f=tempered")
    assert_same_run("run", "unbroken")
    assert export(nlvideo.load_model("run"), Path("model.onnx")) < 1e-4


def test_the_plain_formula_equals_the_built_in_fast_form(tempered):
    ours, own = awaken(nlvideo.NonLocalBlock(8)), nlvideo.NonLocalBlock(8, "tempered")
    own.load_state_dict(ours.state_dict(), strict=False)
    x = torch.randn(2, 8, 2, 4, 6)
    assert_close(own(x), ours(x))


def test_a_faulty_function_is_named():
    class Faulty(nlvideo.Pairwise, name="faulty"):
        def weights(self, queries, keys):
            return keys @ queries.mT

    with pytest.raises(nlvideo.UserError, match="one weight for each query and key"):
        nlvideo.NonLocalBlock(8, "faulty")(torch.ones(1, 8, 4, 4))
    with pytest.raises(nlvideo.UserError, match="built-in"):
        type("Mine", (nlvideo.Pairwise,), {}, name="gaussian")
