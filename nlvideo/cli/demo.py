"""The demo: two tiny networks, one with a block, on a task that needs a comparison across time."""

from pathlib import Path

from nlvideo.analysis.attention import attend
from nlvideo.analysis.attention_figure import draw_attention
from nlvideo.cli import console, jobs
from nlvideo.cli.overrides import quoted
from nlvideo.data.synthetic import write_demo_videos
from nlvideo.models.sources import load_model

_NETWORKS = {"baseline": ["nl.at=none"], "nonlocal": []}


def run_demo(here: Path, seed: int) -> None:
    data, picture = here / "data", here / "attention.png"
    shared = ["experiment=demo", f"data.root={quoted(str(data))}", f"seed={seed}"]
    plans = {
        name: jobs.in_folder(jobs.plan_job("train", shared + own), here / name)
        for name, own in _NETWORKS.items()
    }
    console.note("The data is synthetic: do two discs, never on screen together, match in colour?")
    console.watch(write_demo_videos(data))
    rows = []
    for name, plan in plans.items():
        console.note(f"\nTraining {name}", "bold")
        results = jobs.run_job(plan)
        rows.append((name, f"{results['top1']:.1f}%", f"{results['model']['parameters']:,}"))
    video = min((data / "test" / "same").glob("*.mp4"))
    draw_attention(attend(load_model(here / "nonlocal"), video), picture)
    console.say(f"\nOn {results['videos']['listed']} unseen synthetic videos, where chance is 50%:")
    console.table(("network", "top-1", "parameters"), rows)
    console.say(f"The block's attention is drawn in {picture}.")
