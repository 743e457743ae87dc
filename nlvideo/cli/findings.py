"""What `nlvideo check` found, for people."""

from collections.abc import Collection

from nlvideo.cli import console
from nlvideo.clips import Clip
from nlvideo.data.check import Findings
from nlvideo.errors import first_few

_LISTED = 20


def show_findings(found: Findings) -> None:
    rows = [(name, *counts.values()) for name, counts in found.classes.items()]
    console.table(("class", *found.videos), [*rows, ("(videos)", *found.videos.values())])
    totals = [sum(counts.values()) for counts in found.classes.values()]
    smallest = min(totals, default=0)
    largest = max(totals, default=0)
    console.say(f"\n{len(totals)} classes, of {smallest:,} to {largest:,} videos.")
    console.say(
        "Seconds: " + ", ".join(f"{name} {value:g}" for name, value in found.seconds.items())
    )
    for title, counts in ("Sizes", found.sizes), ("Frames per second", found.rates):
        console.say(
            f"{title}: {first_few([f'{name} ({count:,})' for name, count in counts.items()])}"
        )
    if found.groups:
        console.say(
            f"The videos are in {found.groups:,} groups, which a drawn split never divides."
        )
    for note in found.notes:
        console.say(note)
    _listing("Damaged", [f"{name}: {cause}" for name, cause in found.damaged.items()])
    _listing("Usable, with a flaw", [f"{name}: {flaw}" for name, flaw in found.flawed.items()])
    _listing("Missing", found.missing)
    _listing(
        "The same footage in two splits", list(map(" = ".join, found.duplicates_across_splits))
    )
    shared = found.groups_across_splits.items()
    _listing(
        "Groups in several splits", [f"{name}: {', '.join(splits)}" for name, splits in shared]
    )
    _listing(
        "Clips that look alike across splits, and may be of one recording; they are still scored",
        list(map(" ~ ".join, found.look_alikes_across_splits)),
    )
    _listing("Duplicates", list(map(" = ".join, found.duplicates)))
    if found.short:
        console.say(
            f"\nShorter than the default clip of {Clip().span:.2f} s, and padded with their last "
            f"frame ({len(found.short):,}): {first_few(found.short)}"
        )
    if found.prepare_would_help:
        console.say(
            "\n`nlvideo prepare` would make these files faster to read. That helps if "
            "training waits for data: see data_wait in a run's metrics.jsonl."
        )
    console.say("\nNo faults." if found.ok else "\nThe data set has faults.", "bold")


def _listing(title: str, lines: Collection[str]) -> None:
    if lines:
        console.say(f"\n{title} ({len(lines):,}):", "bold")
        for line in list(lines)[:_LISTED]:
            console.say(f"  {line}")
        if len(lines) > _LISTED:
            console.say(f"  and {len(lines) - _LISTED:,} more, which --json lists.")
