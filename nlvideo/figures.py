"""Figures that need no screen, and that show users' text as it is."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure

from nlvideo.files import replacing

PNG_MARK = b"Software\0nlvideo"
_style_in_use = threading.RLock()  # matplotlib's settings belong to the whole process


@contextmanager
def drawing() -> Iterator[None]:
    """A `$` in a name is not mathematics. In an SVG, text stays text, in the browser's fonts."""
    style = {"text.parse_math": False, "svg.fonttype": "none", "font.size": 9}
    with _style_in_use, mpl.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def font_for(text: str) -> str | None:
    """The file of an installed font that has every character of `text`, if there is one."""
    usual = font_manager.findfont("DejaVu Sans")
    installed = sorted(
        font_manager.fontManager.ttflist, key=lambda f: ("Sans" not in f.name, f.weight != 400)
    )
    for path in dict.fromkeys(
        [usual, *(font.fname for font in installed if "Last" not in font.name)]
    ):
        if Path(path).exists() and all(
            map(font_manager.get_font(path).get_char_index, map(ord, set(text)))
        ):
            return path
    return None


def rendered(figure: Figure, kind: str) -> bytes:
    metadata = {"Software": "nlvideo"} if kind == "png" else None
    figure.savefig(buffer := io.BytesIO(), format=kind, bbox_inches="tight", metadata=metadata)
    return buffer.getvalue()


def save_png(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        partial.write_bytes(rendered(figure, "png"))
