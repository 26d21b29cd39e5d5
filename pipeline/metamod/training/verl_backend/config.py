"""Translation of our settings into verl's configuration and environment. This module does not import verl."""

import os
import secrets
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf, open_dict

from metamod.errors import UserError
from metamod.settings import Settings
from metamod.training.engine_options import EngineOptions
from metamod.training.plan import Plan

_PACKAGE = "metamod.training.verl_backend"
_OPEN_SECTIONS = {"engine_kwargs", "lora", "transfer_queue"}  # these take keys that verl's defaults do not list
_COSINE_CONFIG = {
    "lr_scheduler_type": "cosine",
    "lr_warmup_steps_ratio": 0.1,
    "min_lr_ratio": 0.1,
    "zero_indexed_step": False,
}
_POLL_SECONDS = 0.02  # for finished samples; verl's default is 2 s
_VALIDATION_DECISIONS = 4  # per state


class JobDirectories(NamedTuple):
    model: Path  # the initial weights
    dataset: Path
    stage: Path


def build_verl_config(settings: Settings, plan: Plan, directories: JobDirectories) -> DictConfig:
    """Merge our configuration over verl's defaults, and `train.verl` over both."""
    layers = (_build_algorithm_config(settings, plan), _build_runtime_config(settings, plan, directories))
    config: Any = OmegaConf.merge(_load_defaults(), *layers, plan.engine.build_config(), settings.train.verl)
    OmegaConf.resolve(config)
    OmegaConf.set_struct(config, True)
    rollout = config.actor_rollout_ref.rollout
    if rollout.name == "transformers" and (rollout.top_k > 0 or rollout.top_p < 1 or rollout.calculate_log_probs):
        raise UserError("top_k, top_p and calculate_log_probs need the vLLM rollout: set train.rollout=vllm")
    return config  # type: ignore[no-any-return]


def build_sft_config(settings: Settings, plan: Plan, directories: JobDirectories) -> DictConfig:
    """Return verl's configuration for SFT, which exports to `directories.stage`/model."""
    sft = settings.train.warm
    # The learning rate decays, or the last updates could collapse the policy to one action.
    train = msgspec.structs.replace(
        settings.train,
        steps=sft.steps,
        batch=sft.batch + -sft.batch % plan.rank_count,
        learning_rate=sft.learning_rate,
        schedule="cosine",
    )
    config = build_verl_config(msgspec.structs.replace(settings, train=train), plan, directories)
    optimizer = config.actor_rollout_ref.actor.optim
    optimizer.total_training_steps = config.trainer.total_training_steps  # as verl's trainer does
    # With Adam's usual momentum, the stop probability oscillates between 0 and 1 for longer than SFT lasts.
    optimizer.betas = [0.5, 0.999]
    return config


def attach_sft_config(config: DictConfig, sft_config: DictConfig) -> None:
    """Make the workers run SFT first. verl reads the tokenizer and architecture before `model.path` exists."""
    with open_dict(config):
        config.actor_rollout_ref.sft = sft_config
    model = config.actor_rollout_ref.model
    for key in ("hf_config_path", "tokenizer_path"):
        model[key] = model[key] or sft_config.actor_rollout_ref.model.path


def build_verl_environment(engine: EngineOptions, plugins: Sequence[str]) -> dict[str, str]:
    env = engine.build_environment()
    modules = (f"{_PACKAGE}.log_redirect", env.get("VERL_USE_EXTERNAL_MODULES"), *plugins)
    return env | {
        "VERL_USE_EXTERNAL_MODULES": ",".join(filter(None, modules)),
        "TRANSFER_QUEUE_ENABLE": "1",
        "TQ_NUM_THREADS": "1",  # for copying a few small tensors
        "PYTHONUNBUFFERED": "1",
        # As in verl's launcher: ranks that compile at once corrupt vLLM's cache.
        "VLLM_DISABLE_COMPILE_CACHE": "1",
        "VLLM_USE_FLASHINFER_SAMPLER": "0",  # it needs a CUDA compiler, and serves no seeded request
        "VLLM_API_KEY": secrets.token_hex(32),  # verl's servers also listen for HTTP, which we never use
        "NCCL_DEBUG": os.environ.get("NCCL_DEBUG", "WARN"),
    }


def validate_verl_overrides(overrides: dict[str, Any]) -> None:
    """Reject unknown keys, which verl would ignore except in the sections that become dataclasses."""
    for key, valid_keys in _find_unknown_keys(overrides, _load_defaults(), "train.verl."):
        matches = get_close_matches(key.rpartition(".")[2], valid_keys, n=1)
        hint = f"did you mean {matches[0]}?" if matches else "see verl's ppo_trainer.yaml"
        raise UserError(f"verl has no setting {key}: {hint}")


def _find_unknown_keys(
    overrides: dict[str, Any], schema: dict[str, Any], prefix: str
) -> Iterator[tuple[str, list[str]]]:
    for key, value in overrides.items():
        section = schema.get(key)
        if key not in schema and "_target_" not in schema:
            yield prefix + key, list(schema)
        elif isinstance(value, dict) and isinstance(section, dict) and section and key not in _OPEN_SECTIONS:
            yield from _find_unknown_keys(value, section, f"{prefix}{key}.")


@cache
def _load_defaults() -> Any:
    verl: Any = find_spec("verl")
    outer_hydra = GlobalHydra.instance().hydra  # set during a sweep
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(Path(verl.origin).parent / "trainer" / "config"), version_base="1.3"):
            return OmegaConf.to_container(compose("ppo_trainer"))
    finally:
        GlobalHydra.instance().hydra = outer_hydra


def _build_algorithm_config(settings: Settings, plan: Plan) -> dict[str, Any]:
    train, reward = settings.train, msgspec.to_builtins(settings.reward)
    if ".py:" in (reward["function"] or ""):  # a cluster's workers start in another directory
        reward["function"] = str(Path(reward["function"]).expanduser().absolute())
    return {
        "algorithm": {"adv_estimator": "grpo", "norm_adv_by_std_in_grpo": train.divide_by_std},
        "data": {
            "train_batch_size": train.batch,
            "max_prompt_length": settings.moderator.max_prompt_tokens,
            "max_response_length": settings.moderator.max_tokens,
            "seed": train.seed,
            "thinking": settings.moderator.thinking,
        },
        "actor_rollout_ref": {
            "model": {"lora_alpha": train.lora.alpha},
            "actor": {
                "optim": {
                    "lr": train.learning_rate * (train.lora.learning_rate_factor if plan.engine.lora_rank else 1),
                    **(_COSINE_CONFIG if train.schedule == "cosine" else {}),
                },
                "ppo_mini_batch_size": train.batch,
                "clip_ratio": train.clip,
                "clip_ratio_low": train.clip,
                "clip_ratio_high": train.clip,
                "use_kl_loss": train.kl > 0,
                "kl_loss_coef": train.kl,
                "fsdp_config": {"seed": train.seed},
            },
            "rollout": {
                "n": train.group,
                "temperature": train.temperature,
                "seed": train.seed,
                "val_kwargs": {"n": _VALIDATION_DECISIONS},
            },
        },
        "trainer": {"total_training_steps": train.steps, "total_epochs": train.steps},  # an epoch has at least 1 step
        "metamod": {
            "reward": reward,
            "max_uniform_steps": train.patience,
            "objective": train.objective,
            "exploration": train.exploration,
        },
    }


def _build_runtime_config(settings: Settings, plan: Plan, directories: JobDirectories) -> dict[str, Any]:
    train, moderator, model_path = settings.train, settings.moderator, str(directories.model)
    dtype = "bfloat16" if plan.engine.precision == "bf16" else "float32"
    sampler: dict[str, Any] = {"backend": "transformers", "base_url": None, "dtype": dtype, "top_p": 1.0, "options": {}}
    return {
        "data": {
            "train_files": str(directories.dataset / "train.parquet"),
            "val_files": str(directories.dataset / "val.parquet"),
            "custom_cls": {"path": f"pkg://{_PACKAGE}.dataset", "name": "StateDataset"},
            "dataloader_num_workers": 0,
        },
        "actor_rollout_ref": {
            "model": {"path": model_path},
            "rollout": {
                "name": plan.rollout,
                "dtype": dtype,
                "tensor_model_parallel_size": plan.tensor_parallel,
                "gpu_memory_utilization": plan.rollout_memory_fraction,
                "max_model_len": moderator.max_prompt_tokens + moderator.max_tokens,
                "calculate_log_probs": False,
                "engine_kwargs": {"transformers": msgspec.to_builtins(moderator.build_spec(model_path)) | sampler},
                "agent": {
                    "num_workers": plan.rank_count if plan.engine.device == "cuda" else 1,
                    "default_agent_loop": "decision",
                    "agent_loop_config_path": str(Path(__file__).parent / "agents.yaml"),
                },
            },
        },
        "reward": {"num_workers": 0},  # the agent loop scores its own decision
        "transfer_queue": {"enable": True, "backend": {"SimpleStorage": {"num_data_storage_units": 1}}},
        "trainer": {
            "nnodes": plan.node_count,
            "n_gpus_per_node": plan.ranks_per_node,
            "logger": ["console"],
            "v1": {"sampler": {"poll_interval": _POLL_SECONDS}},
            "default_local_dir": str(directories.stage / "checkpoints"),
            "save_freq": train.checkpoint_every,
            "test_freq": train.checkpoint_every,
        },
        "metamod": {
            "stage_directory": str(directories.stage),
            "sampling": {"temperature": moderator.temperature, "top_p": moderator.top_p},
        },
    }
