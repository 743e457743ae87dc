"""The `run` keys: where and on what a job runs. None of them changes the recipe."""

from dataclasses import dataclass
from pathlib import Path

from nlvideo.errors import require_range


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    dir: str | None = None
    devices: int | None = None
    workers: int | None = None  # loader processes for each device
    save_minutes: float = 10.0
    log_steps: int = 10

    def __post_init__(self) -> None:
        require_range("run.devices", 1 if self.devices is None else self.devices, 1, 1024)
        require_range("run.workers", self.workers or 0, 0, 256)
        require_range("run.save_minutes", self.save_minutes, 0)
        require_range("run.log_steps", self.log_steps, 1)

    @property
    def folder(self) -> Path:
        assert self.dir is not None, "a job is given its folder before it starts"
        return Path(self.dir).expanduser()
