import hashlib
import os
import signal
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from huggingface_hub import constants as hub_constants

from nlvideo.cli.main import main
from nlvideo.devices import plugins
from nlvideo.events import Notice, listening
from nlvideo.nn.pairwise.base import FUNCTIONS
from nlvideo.training.learner import Learner
from tests.helpers import train, write_colour_classes

torch.set_num_threads(1)
os.environ |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
hub_constants.HF_HUB_OFFLINE = True  # these tests download nothing


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NLVIDEO_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def own_functions():
    """Forget the pairwise functions and the plugins that a test defines."""
    with patch.dict(FUNCTIONS), patch.object(plugins, "_loaded", []):
        yield


@pytest.fixture
def at_step(monkeypatch):
    """Do something once, just before a step."""

    def arrange(when, action):
        original, pending = Learner.step, [action]

        def step(self, batches, step, steps):
            if step == when and pending:
                pending.pop()(self)
            return original(self, batches, step, steps)

        monkeypatch.setattr(Learner, "step", step)

    return arrange


@pytest.fixture
def stopped(at_step):
    """Train the tiny network, and stop it after its second step."""

    def run(root, folder, *overrides):
        at_step(1, lambda _: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(KeyboardInterrupt):
            train(root, folder, *overrides)

    return run


@pytest.fixture
def said():
    """The sentences that the code under test tells its listener."""
    sentences = []
    with listening(lambda event: isinstance(event, Notice) and sentences.append(event.text)):
        yield sentences


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder that a server on loopback offers, in place of the hub and the publishers' sites."""

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            super().end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NLVIDEO_MIRROR", address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        template = address + "/{repo_id}/{filename}"
        monkeypatch.setattr(hub_constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", False)
        yield tmp_path / "served"
        server.shutdown()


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
    # A crop of 32 ends in one position, and such a network scores wider frames by chance.
    keys = "clip.crop=40", "train.epochs=25", "train.val_epochs=10", "train.dropout=0"
    return train(colours, tmp_path_factory.mktemp("trained"), *keys).folder


@pytest.fixture(scope="session")
def assets():
    if not (folder := os.environ.get("NLVIDEO_TEST_ASSETS")):
        pytest.skip("NLVIDEO_TEST_ASSETS does not name a folder with data/ and parity/")
    return Path(folder)
