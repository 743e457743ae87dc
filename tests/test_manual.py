"""The manual's commands and Python examples run, and its tables and links are right."""

import inspect
import os
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest

import nlvideo
from nlvideo import api
from nlvideo.config.compose import DEFAULTS
from nlvideo.data.formats import FORMATS
from nlvideo.models.backbone import FAMILIES
from nlvideo.plain import shown
from tests.helpers import COLOURS, ROOT, write_colour_classes, write_scene
from tests.tiny_models import write_transformer

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These need downloads, a real data set, or time. Other tests cover them on stand-ins.
NOT_RUN = r"k400|runs/2a|slowfast|fetch \w|timm/|patch16|demo$|ucf10|fight/|run.devices|runs/sweep"


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands_of(page):
    lines = "".join(blocks_of(page, "sh")).replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("nlvideo ")]
    return [words[1:] for words in commands if not re.search(NOT_RUN, " ".join(words))]


@pytest.fixture(scope="module")
def project_files(tmp_path_factory):
    """What the manual's reader has: videos, a run, and a tiny stand-in for the hub's network."""
    folder = tmp_path_factory.mktemp("project")
    classes = dict(zip(["fight", "calm"], COLOURS.values(), strict=False))
    write_colour_classes(folder / "videos", [("", 4)], classes)
    for number, name in enumerate(["a", "long", "more/b", "other/fight/c", "other/calm/d"]):
        write_scene(folder / f"{name}.mp4", number, frames=12)
    for name in "other/fight/e", "other/calm/f":
        write_scene(folder / f"{name}.mp4", ord(name[-1]))
    write_colour_classes(folder / "runs/demo/data", [("train", 1), ("test", 1)], classes)
    (folder / "runs/demo/data/test/same").mkdir()
    write_transformer("xclip", folder / "microsoft/xclip-base-patch32")
    return folder


@pytest.fixture
def project(project_files, own_functions, monkeypatch):
    """Jobs are planned as they are written, and are then cut to one step on small frames."""

    def shrunk(plan):
        if not hasattr(plan, "spec") or not plan.config.run.dir:
            return execute(plan)
        if plan.spec.name == "i3d_r50":
            tiny = api.plan_job("train", ["experiment=demo"])
            plan = replace(
                tiny, config=replace(tiny.config, data=plan.config.data, run=plan.config.run)
            )
        steps = replace(plan.config.train, steps=1, batch_size=2)
        return execute(replace(plan, config=replace(plan.config, train=steps)))

    execute = api.execute
    monkeypatch.setattr(api, "execute", shrunk)
    shutil.copytree(project_files, ".", dirs_exist_ok=True)
    Path("cosine.py").write_text(blocks_of(ROOT / "docs/guides/compare.md", "python")[0])
    write_scene("runs/demo/data/test/same/test_000.mp4", 50)
    write_scene("runs/demo/data/train/same/1.mp4", 51)


def train_mine():
    nlvideo.train({"experiment": "transfer", "data.root": "videos/", "run.dir": "runs/mine"})


@pytest.mark.parametrize("page", list(filter(commands_of, PAGES)), ids=lambda page: page.stem)
def test_a_pages_commands_run_in_their_order(page, project, cli, monkeypatch):
    # Exporting takes seconds, and has tests of its own.
    monkeypatch.setattr("nlvideo.analysis.export.export", lambda *_: 0.0)
    if page.stem == "using":
        train_mine()
    for words in commands_of(page):
        assert "Traceback" not in cli(*words).err


def test_the_python_examples_run(project, monkeypatch):
    settings = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true", "HOME": os.getcwd()}
    with patch.dict(os.environ, settings):
        for example in blocks_of(ROOT / "docs/python.md", "python"):
            exec(example, {})
    (log,) = Path("wandb").glob("offline-run-*/*.wandb")
    assert b"val_top1" in log.read_bytes()


def test_a_backbone_and_a_format_each_take_one_file(project, cli):
    Path("mine.py").write_text("".join(blocks_of(ROOT / "docs/architecture.md", "python")))
    for scene in range(6):
        write_scene(f"flat/{'ab'[scene % 2]}_{scene}.mp4", scene)
    with patch.dict(FAMILIES), patch.dict(FORMATS):
        keys = "model=plain", "data=prefixed", "data.root=flat", "run.dir=run"
        cli("--plugin", "mine.py", "train", *keys)
        model = nlvideo.load_model("run")
    assert (model.classes, list(model.spec.blocks)) == (["a", "b"], ["first"])


def test_the_table_of_keys_has_every_key_with_its_default():
    text = (ROOT / "docs/configuration.md").read_text()
    listed = dict(re.findall(r"^\| `(.*?)` \| ?`?(.*?)`? ?\|", text, re.MULTILINE))
    defaults = {key: shown(value) for key, value in (DEFAULTS["train"] | DEFAULTS["test"]).items()}
    assert listed == defaults | dict.fromkeys(["data", "experiment", "ablation"], "")


def test_the_python_reference_has_every_name_and_argument():
    text = (ROOT / "docs/python.md").read_text()
    for name in nlvideo.__all__:
        assert f"`{name}" in text
        if call := re.search(rf"\| `{name}\((.*?)\)`", text):
            written = re.findall(r"(?:^|, )\**(\w+)", call[1])
            parameters = inspect.signature(getattr(nlvideo, name)).parameters.values()
            assert set(written) <= {parameter.name for parameter in parameters}, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
