"""Planning, model download and start-up of a verl job."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from metamod.errors import UserError
from metamod.models.identity import get_snapshot_directory, resolve_revision, translate_load_errors
from metamod.runtime.console import log_message
from metamod.runtime.ray_session import Slots, count_cores, require_visible_path
from metamod.settings import Settings
from metamod.settings.models import ModeratorSettings
from metamod.training.hardware import CPUS_FOR_QUEUE, CPUS_PER_RANK, detect_hardware, read_model_dimensions
from metamod.training.plan import Plan, make_plan
from metamod.training.verl_backend import config as verl_config
from metamod.utils.extras import require_extra

if TYPE_CHECKING:
    from metamod.training.trainer_actor import TrainerHandle

_ENTRY_POINT = "metamod.training.verl_backend.job:run_training"
_MODEL_FILES = ["*.json", "*.jinja", "*.model", "*.safetensors", "*.txt"]


def plan_training(settings: Settings) -> Plan:
    require_extra("train", "verl")
    dimensions = read_model_dimensions(*resolve_revision(settings.moderator.build_spec(settings.moderator.model)))
    plan = make_plan(settings, dimensions, detect_hardware(settings.ray))
    if plan.rollout == "vllm":
        require_extra("vllm", "vllm")
    return plan


def download_base_model(moderator: ModeratorSettings) -> Path:
    """Return the directory of the model's pinned revision. verl accepts a path, but no revision."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    name, revision = resolve_revision(moderator.build_spec(moderator.model))
    if revision is None:
        return Path(name)
    with translate_load_errors(name):
        snapshot_directory = get_snapshot_directory(name, revision)

        class Bar(tqdm):  # the hub would show progress bars even if there is nothing to download
            def __init__(self, *args: Any, **kwargs: Any) -> None:
                kwargs["disable"] = any(snapshot_directory.glob("*.safetensors"))
                super().__init__(*args, **kwargs)  # type: ignore[no-untyped-call]

        snapshot_download(name, revision=revision, allow_patterns=_MODEL_FILES, ignore_patterns="*/*", tqdm_class=Bar)
    return snapshot_directory


def count_slots(plan: Plan) -> Slots:
    """Return the slots that verl reserves. A local Ray declares them even if they exceed the core count."""
    cpu_count = max(count_cores(), plan.rank_count * CPUS_PER_RANK + CPUS_FOR_QUEUE)
    return Slots(cpu_count, gpus=plan.rank_count if plan.engine.device == "cpu" else None)


class TrainerLauncher(ExitStack):
    """Starts verl at most once, for SFT or for GRPO, whichever needs it first. Exiting the context stops it."""

    def __init__(self, settings: Settings, plan: Plan, dataset_directory: Path, stage_directory: Path) -> None:
        super().__init__()
        self._settings, self.plan = settings, plan
        self._dataset_directory, self._stage_directory = dataset_directory, stage_directory
        self._trainer: TrainerHandle | None = None

    def ensure_started(self, model_directory: Path, sft_config: DictConfig | None = None) -> TrainerHandle:
        """Start GRPO on the model in `model_directory`. With `sft_config`, the job's first phase writes that model."""
        from metamod.training.trainer_actor import start_job

        if self._trainer is not None:
            return self._trainer
        timeout, log_path = self._settings.ray.start_timeout, self._stage_directory / "verl.log"
        directories = verl_config.JobDirectories(model_directory, self._dataset_directory, self._stage_directory)
        config = verl_config.build_verl_config(self._settings, self.plan, directories)
        if sft_config is not None:
            verl_config.attach_sft_config(config, sft_config)
            model_directory = Path(sft_config.actor_rollout_ref.model.path)
        for path in (self._stage_directory, self._dataset_directory, model_directory):
            require_visible_path(path)
        _wait_for_gpus(self.plan.rank_count, timeout)
        log_message(f"starting verl, whose own output goes to {log_path}")
        env = verl_config.build_verl_environment(self.plan.engine, self._settings.train.plugins)
        self._trainer = self.enter_context(start_job(_ENTRY_POINT, config, env, log_path, timeout))
        return self._trainer


def _wait_for_gpus(gpu_count: int, timeout: int) -> None:
    """Wait until the previous job's workers have released their devices. verl would fail instead of waiting."""
    import ray
    from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

    poll = Retrying(
        retry=retry_if_result(lambda free: free < gpu_count),
        stop=stop_after_delay(min(timeout, 60)),
        wait=wait_fixed(0.2),
        retry_error_callback=lambda state: state.outcome.result(),  # type: ignore[union-attr]
    )
    if (free := poll(lambda: ray.available_resources().get("GPU", 0))) < gpu_count:
        raise UserError(f"training needs {gpu_count} GPUs, but {free:g} are free: wait for them, or lower train.ranks")
