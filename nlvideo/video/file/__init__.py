"""Video files, read with PyAV.

A frame is whatever a plain decode from the start gives at its number. A short cut to it is taken
in two cases only: the stream's headers prove that it is exact, or the whole file has been decoded
once, and what the short cut brings has the checksum that the frame had then.
"""

from collections.abc import Generator, Sequence
from pathlib import Path

from av.video import VideoFrame

from nlvideo.video.file.container import require_file
from nlvideo.video.file.decoding import decode
from nlvideo.video.file.scan import scan
from nlvideo.video.file.trailer import read_trailer
from nlvideo.video.picture import require_size

_OVERHEAD = 2000  # bytes of Python objects around the arrays


class VideoFile:
    def __init__(self, path: Path, fps: float | None) -> None:
        require_file(path)
        stored = read_trailer(path)
        self.name, self.prepared = path, stored is not None
        self.timeline, self.index = (stored.timeline, stored.index) if stored else scan(path, fps)
        self.bytes = _OVERHEAD + self.timeline.times.nbytes + self.index.bytes  # of memory

    def frames(self, numbers: Sequence[int]) -> Generator[VideoFrame]:
        for frame in decode(self.name, self.index, numbers):
            require_size(self.name, frame.width, frame.height)
            yield frame
