"""The report on a sweep or on one run, and the files that it is written to."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nlvideo.analysis import tables
from nlvideo.analysis.comparison import Comparison, collect
from nlvideo.events import Listener, listening
from nlvideo.files import opens_with, require_ours, write_csv, write_text

PathLike = str | os.PathLike[str]
_MARKS = {
    "report.html": b"<title>nlvideo report</title>",
    "report.csv": b"finished,failed,unfinished,",
    "report.md": tables.MARK.encode(),
    "report.tex": tables.MARK.encode(),
}


def report(
    folders: PathLike | Iterable[PathLike],
    *,
    output: PathLike | None = None,
    on_event: Listener | None = None,
) -> list[dict[str, Any]]:
    """The rows of `nlvideo report`'s table, ready for `pandas.DataFrame`.

    With `output`, it also writes the report's files into that folder.
    """
    roots = [folders] if isinstance(folders, str | os.PathLike) else folders
    with listening(on_event):
        comparison = collect([Path(root) for root in roots])
        if output is not None:
            write_report(comparison, Path(output))
    return tables.as_rows(comparison)


def write_report(comparison: Comparison, output: Path) -> list[Path]:
    from nlvideo.analysis.run_page import run_page  # matplotlib is slow to import
    from nlvideo.analysis.sweep_page import sweep_page

    for name, mark in _MARKS.items():
        require_ours(
            output / name, opens_with(mark), "Move it away, or name another folder with -o."
        )
    first, *others = comparison.runs
    page = run_page(comparison) if first.results and not others else sweep_page(comparison)
    rows = tables.as_rows(comparison)
    write_text(output / "report.html", page)
    write_csv(output / "report.csv", list(rows[0]), (list(row.values()) for row in rows))
    write_text(output / "report.md", tables.as_markdown(comparison))
    write_text(output / "report.tex", tables.as_latex(comparison))
    return [output / name for name in _MARKS]
