"""The keys of `nlvideo test`, and the plan that they resolve to."""

from dataclasses import dataclass, field
from pathlib import Path

from nlvideo.clips import Views
from nlvideo.data.config import DataConfig
from nlvideo.devices.precision import Precision
from nlvideo.runs.config import RunConfig


@dataclass(frozen=True, kw_only=True)
class TestConfig:
    checkpoint: str = ""  # must be given
    data: DataConfig = field(default_factory=DataConfig)
    test: Views = field(default_factory=Views)
    precision: Precision = "auto"
    run: RunConfig = field(default_factory=RunConfig)


@dataclass(frozen=True)
class TestPlan:
    config: TestConfig
    weights: Path
