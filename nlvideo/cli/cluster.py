"""Hand a sweep's jobs to submitit, with the settings of Hydra's launcher."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from nlvideo.config.overrides import escaped
from nlvideo.devices.plugins import Shipment
from nlvideo.errors import UserError, counted, first_line, require_choice
from nlvideo.events import warn


def launcher_of(hydra: DictConfig) -> str | None:
    """submitit's name for the cluster, or None to run the jobs here."""
    choice = hydra.runtime.choices["hydra/launcher"]
    require_choice("hydra/launcher", choice, ["basic", "submitit_slurm", "submitit_local"])
    return None if choice == "basic" else choice.removeprefix("submitit_")


def submit(
    tasks: Sequence[Callable[[], Any]], cluster: str, hydra: DictConfig, root: Path
) -> list[Any]:
    """Run them as one job array, and wait for their results."""
    import submitit  # slow to import
    from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

    hydra.sweep.dir = escaped(str(root.absolute()))
    hydra.job.name = "nlvideo"
    settings: Any = OmegaConf.to_container(hydra.launcher, resolve=True)
    del settings["_target_"]
    requeues = (
        {"slurm_max_num_timeout": settings.pop("max_num_timeout")} if cluster == "slurm" else {}
    )
    try:
        executor = submitit.AutoExecutor(settings.pop("submitit_folder"), cluster, **requeues)
    except RuntimeError as error:
        raise UserError(
            f"Slurm cannot be used here ({first_line(error)}). Run this on a login node."
        ) from None
    general = {field.name for field in fields(BaseQueueConf)}
    executor.update_parameters(
        **{k if k in general else f"{cluster}_{k}": v for k, v in settings.items()}
    )
    try:
        with executor.batch():
            submitted = [executor.submit(_Requeueable(Shipment.of(task))) for task in tasks]
        for job in submitted:
            job.wait()
    except submitit.core.utils.FailedJobError as error:
        raise UserError(
            f"The cluster refused the sweep: {first_line(error)} Check hydra.launcher."
        ) from None
    lost = [job for job in submitted if job.exception()]
    if lost:
        warn(f"The cluster lost or ended {counted(len(lost), 'job')}. See {lost[0].paths.folder}.")
    return ["failed" if job in lost else job.results()[0] for job in submitted]


@dataclass
class _Requeueable:
    shipment: Shipment

    def __call__(self) -> Any:
        return self.shipment.open()()

    def checkpoint(self) -> Any:
        """submitit calls it at a time limit or a pre-emption. The run has been saved by then."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)
