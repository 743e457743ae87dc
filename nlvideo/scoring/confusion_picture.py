"""The confusion matrix as a picture."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from nlvideo.events import tell
from nlvideo.figures import drawing, font_for, save_png

_MAX_NAMED, _MAX_DRAWN = 60, 1000  # classes


@drawing()
def draw_confusion(cells: Counter[tuple[int, int]], classes: Sequence[str], path: Path) -> None:
    """Of very many classes, it shows those that occur."""
    occurring = sorted({number for cell in cells for number in cell})
    shown = list(range(len(classes))) if len(classes) <= _MAX_DRAWN else occurring
    if len(shown) > _MAX_DRAWN:
        tell(f"{path.name} is not drawn for over {_MAX_DRAWN:,} classes. Use `nlvideo report`.")
        return
    counts = np.zeros((len(shown), len(shown)), int)
    places = {n: p for p, n in enumerate(shown)}
    for (label, prediction), count in cells.items():
        counts[places[label], places[prediction]] = count
    side = min(3 + len(shown) / 4, 12)
    figure = Figure(figsize=(side * 1.2, side))
    axes = figure.subplots()
    of_label = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    image = axes.imshow(100 * of_label, cmap="Blues", vmin=0, vmax=100, interpolation="nearest")
    figure.colorbar(image, label="% of the label's videos")
    axes.set(xlabel="prediction", ylabel="label")
    if len(shown) <= _MAX_NAMED:
        names = [classes[number].encode(errors="replace").decode()[:40] for number in shown]
        if not (font := font_for("".join(names))):
            names, font = list(map(str, shown)), font_for("")
            axes.set_title(
                "No installed font has the classes' letters, so they are numbered from 0."
            )
            tell(f"No font here has the classes' letters, so {path.name} numbers them from 0.")
        axes.set_xticks(range(len(names)), names, rotation=90, font=Path(str(font)))
        axes.set_yticks(range(len(names)), names, font=Path(str(font)))
        for row, column in np.argwhere(counts).tolist():
            colour = "white" if of_label[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
    save_png(figure, path)
