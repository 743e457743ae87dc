"""From a file's timestamps to the times that a player shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from av.container import InputContainer
from av.format import Flags
from av.video import VideoStream
from numpy.typing import NDArray

_CLOCK_JUMP = 10.0  # seconds; in a broadcast format, FFmpeg takes a longer step for a jump too
_REORDERED = 16  # frames; no picture is stored further than this from its place


class Clock(NamedTuple):
    times: NDArray[np.float64]
    end: float
    interval: float


def player_clock(
    container: InputContainer,
    stream: VideoStream,
    stamps: Sequence[int | None],
    last_duration: int,
    fps: float | None,
) -> Clock:
    """`stamps` are those of the frames in display order. `fps` serves a raw stream."""
    flags = Flags(container.format.flags)
    tick = float(stream.time_base or 0)
    if Flags.no_timestamps in flags:
        interval = 1 / (fps or float(stream.codec_context.framerate or stream.guessed_rate or 25))
        times = np.arange(len(stamps), dtype=np.float64) * interval
        return Clock(times, len(stamps) * interval, interval)
    seconds = _in_order(np.array(stamps, dtype=np.float64) * tick)
    steps = np.diff(seconds)
    plausible = (steps > 0) & (steps < (_CLOCK_JUMP if Flags.ts_discont in flags else np.inf))
    if plausible.any():
        interval = float(np.sort(steps[plausible])[plausible.sum() // 2])
    else:
        interval = 1 / float(stream.guessed_rate or 25)
    # The sound may start before the pictures do. Timestamps at the file's start are microseconds.
    delay = seconds[0] - (container.start_time or 0) / 1e6
    if not delay > 1e-5 or container.format.name == "avi":
        delay = 0.0
    times = delay + np.concatenate([[0], np.where(plausible, steps, interval).cumsum()])
    held = last_duration * tick
    return Clock(times, float(times[-1]) + (held if held > 1.5 * interval else interval), interval)


def _in_order(seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Some files stamp frames in the order of decoding. A restart of the clock is left alone."""
    steps = np.diff(seconds)
    if not (steps < 0).any() or np.isnan(steps).any():
        return seconds
    usual = np.median(np.abs(np.diff(np.sort(seconds))))
    restarts = np.flatnonzero(steps < -_REORDERED * usual) + 1
    return np.concatenate([np.sort(stretch) for stretch in np.split(seconds, restarts)])
