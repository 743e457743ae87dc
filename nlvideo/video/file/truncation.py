"""Whether a file is shorter than its own header says."""

import re
from pathlib import Path

from av.container import InputContainer
from av.video import VideoStream

_UNKNOWN_AVI_SIZE = 0xFFFFFFFF
_SEGMENT = re.compile(rb"\x18\x53\x80\x67\x01(.{7})", re.DOTALL)


def is_cut_short(path: Path, container: InputContainer, stream: VideoStream) -> bool:
    size, kind = path.stat().st_size, container.format.name
    if "mp4" in kind and len(stream.index_entries):
        last = stream.index_entries[-1]
        return last.pos + last.size > size
    with path.open("rb") as file:
        start = file.read(128)
    if kind == "avi":
        return size < int.from_bytes(start[4:8], "little") < _UNKNOWN_AVI_SIZE
    if kind.startswith("matroska") and (segment := _SEGMENT.search(start)):
        live = segment[1] == b"\xff" * 7
        return not live and segment.end() + int.from_bytes(segment[1]) > size
    return False
