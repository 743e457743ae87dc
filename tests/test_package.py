import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

from tests.helpers import ROOT, results_of


def test_the_wheel_holds_every_source_and_config_file():
    for name in "nlvideo", "configs":
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, name)
    wanted = {str(path) for path in Path("nlvideo").rglob("*.*")}
    wanted |= {f"nlvideo/{path}" for path in Path("configs").rglob("*.*")}
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], check=True, capture_output=True)
    with ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("nlvideo/")} == wanted


def test_in_the_demo_only_the_block_compares_across_time(cli):
    said = cli("demo", "demo").out
    assert results_of("demo/baseline")["top1"] <= 65
    assert results_of("demo/nonlocal")["top1"] >= 90
    assert "synthetic" in said
    assert Path("demo/attention.png").stat().st_size > 10_000
