"""Expands a Hydra sweep into its jobs, and launches it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from hydra import initialize_config_module
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from metamod.errors import UserError
from metamod.settings import Settings
from metamod.settings.load import CONFIG_MODULE, resolve_settings, translate_config_errors
from metamod.settings.overrides import prepare_overrides
from metamod.settings.secrets import redact_secrets, reject_secrets

_MAX_JOBS = 1_000
_LOCAL_LAUNCHERS = ("basic", "joblib")


class SweepJob(NamedTuple):
    label: str  # the overrides that differ between jobs
    settings: Settings


class Sweep(NamedTuple):
    jobs: list[SweepJob]
    launcher: str

    @property
    def is_local(self) -> bool:
        """Whether the launcher runs the jobs on this machine."""
        return self.launcher in _LOCAL_LAUNCHERS


def expand_sweep(overrides: Sequence[str], config_dir: str | None) -> Sweep:
    """Resolve the settings of every job that `launch_sweep` would run, without writing a file."""
    with translate_config_errors(), initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        hydra: Any = GlobalHydra.instance().hydra
        config = hydra.compose_config("config", prepare_overrides(overrides, config_dir), RunMode.MULTIRUN)
        saved_config: Any = OmegaConf.to_container(config)  # Hydra writes it to multirun.yaml
        hydra_config = saved_config.pop("hydra")
        reject_secrets(saved_config | {"hydra.job.env_set": hydra_config["job"]["env_set"]})
        reject_secrets({"hydra.launcher": hydra_config["launcher"]})
        jobs = []
        for index, (label, job_overrides) in enumerate(_split_overrides(hydra_config, hydra.config_loader)):
            with label_job_errors(label):
                job_config = hydra.config_loader.load_sweep_config(config, job_overrides)
                jobs.append(SweepJob(label, _resolve_job(job_config, index)))
    return Sweep(jobs, hydra_config["runtime"]["choices"]["hydra/launcher"])


def launch_sweep[T](
    overrides: Sequence[str], config_dir: str | None, run_job: Callable[[DictConfig], T]
) -> tuple[Path, list[tuple[list[str], T]]]:
    """Run Hydra's sweeper and launcher. Return the sweep's directory, and each job's overrides and result."""
    with translate_config_errors(), initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        hydra: Any = GlobalHydra.instance().hydra
        batches = hydra.multirun("config", run_job, [*prepare_overrides(overrides, config_dir), "hydra.mode=MULTIRUN"])
    job_returns = [job_return for batch in batches for job_return in batch]
    sweep_directory = Path(job_returns[0].hydra_cfg.hydra.runtime.output_dir).parent
    return sweep_directory, [(list(job_return.overrides), job_return.return_value) for job_return in job_returns]


@contextmanager
def label_job_errors(label: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{redact_secrets(label)}: {error} (no job was run)".removeprefix(": ")) from None


def _split_overrides(hydra_config: dict[str, Any], config_loader: Any) -> list[tuple[str, list[str]]]:
    """Return each job's label and overrides. The jobs are counted first, as a range may be huge."""
    preset_sweeps = [f"{key}={values}" for key, values in (hydra_config["sweeper"].get("params") or {}).items()]
    parser = OverridesParser.create(config_loader)
    overrides = parser.parse_overrides([*preset_sweeps, *hydra_config["overrides"]["task"]])
    value_counts = {
        override.get_key_element(): len(list(islice(override.sweep_string_iterator(), _MAX_JOBS + 1)))
        for override in overrides
        if override.is_sweep_override()
    }
    if not 0 < prod(value_counts.values()) <= _MAX_JOBS:
        raise UserError(f"a sweep needs 1 to {_MAX_JOBS:,} jobs: change the values of {', '.join(value_counts)}")
    (batch,) = BasicSweeper.split_arguments(overrides, max_batch_size=None)
    return [(" ".join(item for item in job if item.partition("=")[0] in value_counts), job) for job in batch]


def _resolve_job(config: DictConfig, index: int) -> Settings:
    """Provide what Hydra's launcher provides to interpolations such as `seed=${hydra:job.num}`."""
    config.hydra.job.id = config.hydra.job.num = index
    config.hydra.runtime.output_dir = "${hydra.sweep.dir}/${hydra.sweep.subdir}"
    HydraConfig.instance().set_config(config)
    try:
        return resolve_settings(OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]))
    finally:
        HydraConfig.instance().cfg = None
