"""The demo: two tiny networks, one with a block, on a task that needs a comparison across time."""

from pathlib import Path

from nlvideo import api
from nlvideo.analysis.attention import find_attention
from nlvideo.analysis.attention_figure import draw_attention
from nlvideo.cli import console, jobs
from nlvideo.config.overrides import from_keys
from nlvideo.data.synthetic import demo_videos, write_demo_videos
from nlvideo.data.tree import walk
from nlvideo.errors import UserError
from nlvideo.figures import PNG_MARK
from nlvideo.files import opens_with, require_ours
from nlvideo.models.sources import load_model
from nlvideo.runs import folder as run_folder
from nlvideo.runs.record import read_record

_NETWORKS = {"baseline": {"nl.at": "none"}, "nonlocal": {}}
_REMEDY = "Name a new folder, as in `nlvideo demo runs/demo`."


def run_demo(folder: Path, seed: int) -> None:
    data, picture = folder / "data", folder / "attention.png"
    _require_own(folder, data, picture)
    shared = {"experiment": "demo", "data.root": data, "seed": seed}
    plans = {
        name: api.plan_job("train", from_keys({**shared, **own, "run.dir": folder / name}))
        for name, own in _NETWORKS.items()
    }
    console.note("The data is synthetic: do two discs, never on screen together, match in colour?")
    write_demo_videos(data)
    rows = []
    for name, plan in plans.items():
        console.note(f"\nTraining {name}", "bold")
        results = jobs.run_job(plan)
        rows.append((name, f"{results['top1']:.1f}%", f"{results['model']['parameters']:,}"))
    video = min((data / "test" / "same").glob("*.mp4"))
    draw_attention(find_attention(load_model(folder / "nonlocal"), video), picture)
    console.say(f"\nOn {results['videos']['listed']} unseen synthetic videos, where chance is 50%:")
    console.table(("network", "top-1", "parameters"), rows)
    console.say(f"The block's attention is drawn in {picture}.")


def _require_own(folder: Path, data: Path, picture: Path) -> None:
    if data.exists() and (not data.is_dir() or set(walk(data)) - demo_videos().keys()):
        raise UserError(f"{data} holds files that are not the demo's. {_REMEDY}")
    for name in _NETWORKS:
        run_folder.require_free(folder / name)
    # Release 0.1 did not mark its picture, but it drew that beside its finished run.
    run = folder / "nonlocal"
    from_version_1 = run_folder.is_finished(run) and read_record(run).format == 1
    require_ours(picture, opens_with(PNG_MARK, *[b"Matplotlib"] * from_version_1), _REMEDY)
