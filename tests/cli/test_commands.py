import csv
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from nlvideo import load_model
from nlvideo.cli import sweep
from nlvideo.config.compose import CONFIGS
from nlvideo.models.backbones.resnet import RESNETS
from tests.helpers import ROOT, TINY, results_of

EXPERIMENTS = sorted(
    str(path.relative_to(CONFIGS / "experiment").with_suffix(""))
    for path in (CONFIGS / "experiment").rglob("*.yaml")
)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "Did you mean train.epochs?"),
        ("lr=3", "Did you mean train.lr?"),
        ("+train.speed=3", "is not a key"),
        ("train=3", "group of keys"),
        ("train.epochs=two", "use a whole number"),
        ("train.epochs=0", "use 1 or more"),
        ("train.lr=nan", "use a number"),
        ("nl.f=gausian", "Did you mean gaussian?"),
        ("nl.at=res6", "res3.0 to res3.3"),
        ("nl.at=[res3.4]", "Did you mean res4.4?"),
        ("model=i3d_50", "Did you mean i3d_r50?"),
        ("experiment=smal", "Did you mean small?"),
        ("data=ucf", "Did you mean ucf101?"),
        ("data.root=vidoes", "Did you mean videos?"),
        ("train.epochs=1", "videos holds no videos"),
        ("data.root=null", "data.root is not set"),
        ("init=imagnet", "Did you mean imagenet?"),
        ("init=videos", "not a finished run"),
        ("model=c2d_tiny", "no 2D twin"),
        ("experiment=paper/i3d_r50_128", "init is not set"),
        ("train.batch_size=1000000000", "use 1 to 65536"),
        ("clip.crop=99999", "use 8 to 2048"),
        ("train.freeze=res9", "Did you mean res5?"),
        ("seed=1,2", "Add -m"),
        ("ablation=2a", "Add -m"),
        ("videos", "Write key=value"),
        ("nl.at=[res3", "Cannot read"),
        ("seed=${nothing}", "nothing"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(override, message, cli):
    Path("videos").mkdir()
    said = cli("train", "data.root=videos", override, code=1).err
    assert message in said
    assert said.count("\n") == 1
    assert [path.name for path in Path().iterdir()] == ["videos"]


@pytest.mark.parametrize(
    "path", ["a b,c", "[x]=(y)", "vidéos/日本", "it's #1", "${x}\\${y}", "1_000", "a\\"]
)
def test_paths_arrive_as_typed(path, cli):
    config = yaml.safe_load(
        cli("train", f"data.root={path}", f"run.dir={path}", "--cfg", "job").out
    )
    assert config["data"]["root"] == config["run"]["dir"] == path


def test_own_experiments_are_found(cli):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/quick.yaml").write_text("# @package _global_\ntrain: {epochs: 3}\n")
    shown = cli("train", "experiment=quick", "--config-dir", "mine", "--cfg", "job").out
    assert yaml.safe_load(shown)["train"]["epochs"] == 3


def test_a_sweep_names_its_jobs_outlives_a_failure_and_retries_only_that(colours, cli):
    shutil.copytree(colours, data := Path("é [a],${b}"))
    keys = ["train", *TINY, f"data.root={data}", "-m", "nl.f=gaussian,dot_product", "seed=0,1"]
    keys.append(f"run.dir={data}=sweep")
    folder = Path(f"{data}=sweep")
    blocked = folder / "nl.f=gaussian,seed=0" / "resume.pt"
    blocked.parent.mkdir(parents=True)
    blocked.write_text("in the way")
    assert "3 of 4 jobs finished" in cli(*keys, code=1).err
    assert "1 failed" in cli("report", folder).out
    blocked.unlink()
    assert cli(*keys).err.count("already finished") == 3
    cli("report", folder)
    with (folder / "report.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["nl.f"], row["finished"]) for row in rows] == [
        ("dot_product", "2"),
        ("gaussian", "2"),
    ]
    scores = [results_of(job)["top1"] for job in folder.glob("nl.f=gaussian*")]
    assert float(rows[1]["top1_mean"]) == pytest.approx(sum(scores) / 2)


def test_a_sweep_is_checked_before_its_first_job(colours, cli):
    said = cli("train", "-m", *TINY, f"data.root={colours}", "nl.at=res3,five", code=1).err
    assert "five does not fit" in said
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("table", "jobs"), [("2a", 5), ("2b", 5), ("2c", 8), ("2d", 8), ("2e", 4), ("2f", 6), ("2g", 6)]
)
def test_ablations_have_the_papers_rows(table, jobs, colours, cli, monkeypatch):
    plans = []
    monkeypatch.setattr(sweep.jobs, "run_job", plans.append)
    start = ["init=scratch"] * (table == "2g")
    keys = f"ablation={table}", "data=folder", f"data.root={colours}", "run.dir=sweep", *start
    cli("train", "-m", *keys)
    networks = {(plan.spec.name, *plan.spec.blocks.items()) for plan in plans}
    assert len(networks) == len(plans) == jobs
    assert {plan.config.clip.frames for plan in plans} == {128 if start else 32}
    assert {plan.config.data.format for plan in plans} == {"folder"}


@pytest.mark.parametrize("experiment", sorted(set(EXPERIMENTS) - {"transfer"}))
def test_every_experiment_takes_a_step(experiment, colours, cli, monkeypatch):
    for name, row in RESNETS.items():
        monkeypatch.setitem(RESNETS, name, replace(row, width=2))
    shrunk = ["train.steps=1", "train.batch_size=2", "clip.crop=32", "clip.short_side=32"]
    shrunk += ["test.clips=1", "test.short_side=null", "train.precise_bn_batches=1"]
    keys = f"experiment={experiment}", "data=folder", f"data.root={colours}", "init=scratch"
    cli("train", *keys, *shrunk, "run.dir=run")
    assert results_of("run")["training"]["skipped_steps"] == 0
    model = load_model("run")
    assert model.head.bias.any()  # it starts at zero
    assert bool(model.spec.blocks) == ("_nl_" in experiment or "_r" not in experiment)


def test_the_papers_recipe(cli):
    config = yaml.safe_load(cli("train", "experiment=paper/i3d_nl_r101", "--cfg", "job").out)
    train = [config["train"][key] for key in ("batch_size", "micro_batch", "lr", "optimizer")]
    assert train == [64, 8, 0.01, "sgd"]
    assert (config["data"]["format"], config["data"]["flip"], config["nl"]["at"]) == (
        "kinetics",
        True,
        "five",
    )


def test_text_stays_text_on_the_terminal(trained, colours, cli):
    shutil.copy(colours / "val/red/val0.mp4", "[red]\x1b[2J.mp4")
    assert cli("predict", trained, ".").out.startswith("[red]\\x1b[2J.mp4: red")


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import nlvideo.cli.main, nlvideo.data.check, nlvideo.analysis.report", "torch"),
        ("from nlvideo import NonLocalBlock", "av hydra safetensors"),
    ],
)
def test_imports_are_lazy(code, absent):
    check = f"{code}; import sys; assert not set({absent.split()}) & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=True)
