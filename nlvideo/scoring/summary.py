"""A test's results in sentences."""

from typing import Any

from nlvideo.errors import counted
from nlvideo.scoring.metrics import TITLES


def summary(results: dict[str, Any]) -> list[str]:
    videos, split = results["videos"], results["split"]
    if not videos["listed"]:
        return [
            f"There is no score: the model was trained on every video of the {split['name']} split."
        ]
    scores = [f"{title} {results[name]:.1f}%" for name, title in TITLES.items() if name in results]
    if interval := results.get("interval"):
        groups = f", over {counted(interval['groups'], 'group')}" * (
            interval["groups"] < videos["listed"]
        )
        scores[0] += f" (95% interval {interval['low']:.1f} to {interval['high']:.1f}{groups})"
    failed = f", of which {videos['failed']:,} failed" if videos["failed"] else ""
    sentences = [
        f"{', '.join(scores)} on {counted(videos['listed'], 'video')} ({split['name']}){failed}; "
        f"{results['protocol']['description']}."
    ]
    if left_out := split.get("left_out_as_trained_on"):
        sentences.append(
            f"That leaves out {counted(left_out, 'video')} that the model was trained on."
        )
    if "training" in results:
        sentences.append("The final weights, model.safetensors, were tested.")
    if validation := results.get("validation"):
        when = f" in epoch {validation['epoch']}" if validation["epoch"] else ""
        kept = "; those weights are best.safetensors" if validation["split"] == "val" else ""
        peak = f"Validation peaked at {validation['best']:.1f}%{when}"
        sentences.append(f"{peak} ({validation['protocol']}){kept}.")
    return sentences
