import base64
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml
from sklearn.metrics import precision_recall_fscore_support

import nlvideo
from nlvideo import figures
from nlvideo.analysis.comparison import collect
from nlvideo.analysis.sweep_page import colour_range
from nlvideo.scoring import confusion_picture
from tests.helpers import COLOURS, TINY, make, results_of, train, write_colour_classes


@pytest.fixture
def copy(trained):
    def copy(name, top1, fingerprint=None, **keys):
        folder = shutil.copytree(trained, Path("runs", name), ignore=shutil.ignore_patterns("*.pt"))
        config = yaml.safe_load((folder / "config.yaml").read_text())
        config |= {k: config[k] | v if isinstance(v, dict) else v for k, v in keys.items()}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        (folder / "results.json").write_text(json.dumps(results_of(trained) | {"top1": top1}))
        if fingerprint:
            (folder / "run.json").write_text(json.dumps({"format": 1, "fingerprint": fingerprint}))
        return folder

    return copy


def drawings_in(page):
    return [base64.b64decode(d).decode() for d in re.findall(r'svg\+xml;base64,([^"]+)', page)]


def test_a_report_averages_each_seed_once_and_nothing_else(copy, cli):
    copy("a", 50, seed=0)
    copy("a again", 50, seed=0)
    copy("b", 60, seed=1)
    copy("split", 10, "other")
    copy("protocol", 20, test={"crops": 3})
    copy("markup", 30, init="=<script>$x^$|_%")
    (copy("unfinished", 0, seed=2) / "results.json").unlink()
    make({"theirs/job.json": "{}", "others/run.json": "[1]"}, "runs")
    report = collect([Path("runs")])
    assert sorted(report.columns) == ["init", "split", "test.crops"]
    assert sorted(recipe.mean("top1") for recipe in report.recipes) == [10, 20, 30, 55]
    assert re.search(r"2, 1 unfinished +55\.0 ± 7\.1", cli("report", "runs").out)
    page = Path("runs/report.html").read_text()
    (curves,) = drawings_in(page)
    assert "&lt;script&gt;$x^$" in curves
    assert "<script" not in page + curves
    assert "'=<script>" in Path("runs/report.csv").read_text()
    assert r"=\<script\>\$x^\$\|\_%" in Path("runs/report.md").read_text()
    assert r"\$x\textasciicircum{}\$\textbar{}\_\%" in Path("runs/report.tex").read_text()


def test_a_baseline_is_one_row_with_no_function_and_noise_is_not_stretched(copy, cli):
    for f, top1 in ("gaussian", 80.0), ("dot_product", 80.2):
        for seed in range(2):
            copy(f"{f}{seed}", top1, seed=seed, nl={"f": f})
            copy(f"none{f}{seed}", 79, seed=seed, nl={"f": f, "at": "none"})
    rows = nlvideo.report("runs", output="out")
    assert [(row["network"], row["nl.f"], row["finished"]) for row in rows] == [
        ("baseline", None, 2),
        ("non-local", "dot_product", 2),
        ("non-local", "gaussian", 2),
    ]
    low, high = colour_range(collect([Path("runs")]).recipes, "top1")
    assert (high - low, low < 79 < 80.2 < high) == (10, True)
    heat_map, curves = drawings_in(Path("out/report.html").read_text())
    assert "top1, %" in heat_map  # the colour bar's label
    assert "FillBetween" in curves or "PolyCollection" in curves


def test_folds_are_reported_as_one_mean(colours, cli):
    keys = *TINY, f"data.root={colours}", "train.steps=2", "data.folds=3", "data.fold=0,1,2"
    cli("train", "-m", *keys, "run.dir=folds")
    (row,) = nlvideo.report("folds")
    results = [results_of(job) for job in Path("folds").iterdir()]
    assert row["top1_mean"] == pytest.approx(np.mean([result["top1"] for result in results]))
    assert sum(result["videos"]["scored"] for result in results) == 18


def test_one_runs_page_has_its_classes_thresholds_and_mistakes(cli):
    names = "<b>赤", "青"
    write_colour_classes(Path("data"), classes=dict(zip(names, COLOURS.values(), strict=False)))
    Path("data/val/青/val0.mp4").rename("data/val/<b>赤/wrong.mp4")
    train("data", "run", "train.epochs=20", "train.val_epochs=20", "train.dropout=0")
    cli("report", "run")
    page, stored = Path("run/report.html").read_text(), np.load("run/scores.npz")
    text = " ".join(re.sub("<[^>]*>", " ", page).split())
    labels, scores = stored["targets"].argmax(1), stored["probabilities"]
    rates = 100 * np.array(
        precision_recall_fscore_support(labels, scores.argmax(1), average=None)[:3]
    )
    assert "青 1 " + " ".join(f"{rate:.1f}" for rate in rates[:, 1]) in text
    rates = precision_recall_fscore_support(labels, scores[:, 1] >= 0.3, average="binary")[:3]
    assert "0.3 " + " ".join(f"{100 * rate:.1f}" for rate in rates) in text
    assert "wrong.mp4 is labelled &lt;b&gt;赤, and was given 青" in text
    assert (page.count("image/jpeg"), "<b>" in page, "http" in page) == (1, False, False)


def test_classes_that_no_font_can_draw_are_numbered(said):
    assert figures.font_for("\U0010fffd") is None
    confusion_picture.draw_confusion(Counter({(0, 1): 2}), ["\U0010fffd", "b"], Path("out.png"))
    assert "numbers them" in said[0]
