"""Each outcome of train.compile=auto, with stand-ins for the compiler."""

import time

import pytest
import torch
from torch._dynamo.testing import CompileCounter

from nlvideo import create_model, insert_non_local
from nlvideo.training.compiling import Network, compile_mode
from tests.helpers import FUNCTIONS, assert_same_run, train
from tests.tiny_models import KINDS, write_transformer

SHORT = "train.steps=3", "test.clips=1"


def slowly(function):
    return lambda *arguments: time.sleep(0.06) or function(*arguments)


def failing(function):
    def run(x):
        raise RuntimeError("no compiler was found")

    return run


def with_wrong_gradients(function):
    return lambda x: 2 * (y := function(x)) - y.detach()


@pytest.mark.parametrize(
    ("compiler", "verdict"),
    [
        (None, "Training runs compiled: a pass takes"),
        (slowly, "Training runs eager: a pass takes"),
        (failing, "Compiling failed (no compiler was found)"),
        (with_wrong_gradients, "Compiling changes the gradients"),
    ],
)
def test_the_verdict_is_one_line_and_the_run_goes_on(compiler, verdict, colours, said, monkeypatch):
    train(colours, "eager", *SHORT)
    monkeypatch.setattr(torch, "compile", lambda f, **_: compiler(f) if compiler else f)
    if not compiler:
        monkeypatch.setattr(Network, "_eager", slowly(Network._eager))
    train(colours, "auto", *SHORT, "train.compile=auto")
    assert [line.startswith(verdict) for line in said if "compil" in line.lower()] == [True]
    assert_same_run("auto", "eager")


def test_a_run_compiles_once_despite_validation_and_a_short_last_batch(colours, monkeypatch):
    counter, compile = CompileCounter(), torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **_: compile(f, backend=counter, dynamic=False))
    train(colours, "run", "train.compile=true", "train.batch_size=5", "train.epochs=3")
    assert counter.frame_count == 1


@pytest.mark.parametrize("name", ["c2d_tiny", "timm/test_convnext", *(f"hf/{k}" for k in KINDS)])
def test_each_backbone_is_one_graph(name):
    if name.startswith("hf/"):
        write_transformer(name[3:])
    model = create_model(name, 3, "one")
    if name == "c2d_tiny":
        for f, site in zip(FUNCTIONS, model.spec.backbone.layers, strict=False):
            insert_non_local(model, site, None, f=f)
    torch.compiler.reset()
    counter = CompileCounter()
    torch.compile(model.features, backend=counter, fullgraph=True)(torch.randn(2, 3, 4, 32, 32))
    assert counter.frame_count == 1


def test_only_a_long_run_on_a_gpu_compiles_by_default():
    modes = [
        compile_mode(None, torch.device(kind), passes)
        for kind, passes in (("cuda", 10**5), ("cuda", 100), ("cpu", 10**5))
    ]
    assert modes == ["auto", False, False]


@pytest.mark.slow
def test_the_real_compiler_gives_the_eager_gradients(colours, said):
    train(colours, "run", *SHORT, "train.compile=auto")
    assert any("with equal gradients" in sentence for sentence in said)
