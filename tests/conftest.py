import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from nlvideo.cli.main import main
from tests.helpers import TINY, write_colour_classes

torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NLVIDEO_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the program in this process, and check its exit code."""

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["nlvideo", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main()
        out, err = capsys.readouterr()
        assert (end.value.code or 0) == code, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """Three classes, 4 training and 2 validation videos each. Do not change it."""
    return write_colour_classes(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="session")
def trained(colours, tmp_path_factory):
    """A finished run on `colours`. Do not change it."""
    from nlvideo.cli.jobs import run_command

    folder = tmp_path_factory.mktemp("trained")
    overrides = [*TINY, f"data.root={colours}", f"run.dir={folder}", "train.epochs=25"]
    run_command("train", [*overrides, "train.val_epochs=10"], show=False)
    return folder


@pytest.fixture(scope="session")
def assets():
    if not (folder := os.environ.get("NLVIDEO_TEST_ASSETS")):
        pytest.skip("NLVIDEO_TEST_ASSETS does not name a folder with data/ and parity/")
    return Path(folder)
