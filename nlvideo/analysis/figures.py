"""Figures that need no screen, and that show users' text as it is."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nlvideo.files import replacing

_MAX_NAMED_CLASSES = 60


@contextmanager
def drawing() -> Iterator[None]:
    """A `$` in a name is not mathematics, and a letter that the font lacks is no cause to warn."""
    style = {"text.parse_math": False, "svg.fonttype": "none", "font.size": 9}
    with mpl.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def rendered(figure: Figure, kind: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=kind, bbox_inches="tight")
    return buffer.getvalue()


def save_png(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        partial.write_bytes(rendered(figure, "png"))


@drawing()
def draw_confusion(counts: NDArray[np.int64], classes: Sequence[str], path: Path) -> None:
    side = min(3 + len(classes) / 4, 12)
    figure = Figure(figsize=(side * 1.2, side))
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    image = axes.imshow(100 * shares, cmap="Blues", vmin=0, vmax=100, interpolation="nearest")
    figure.colorbar(image, label="% of the label's videos")
    axes.set(xlabel="prediction", ylabel="label")
    if len(classes) <= _MAX_NAMED_CLASSES:
        names = [name.encode(errors="replace").decode()[:40] for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
    save_png(figure, path)
