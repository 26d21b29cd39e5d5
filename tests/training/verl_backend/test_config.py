import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from metamod.errors import UserError
from metamod.settings.load import load_settings
from metamod.training.plan import make_plan
from metamod.training.verl_backend.config import (
    JobDirectories,
    build_verl_config,
    build_verl_environment,
    validate_verl_overrides,
)
from support.training import LLAMA_8B, QWEN_7B, build_gpu_cluster

VALIDATION_SCRIPT = """
import pickle, sys
from metamod.errors import UserError
from metamod.training.verl_backend.job import validate_verl_config
for config in pickle.load(sys.stdin.buffer):
    try:
        validate_verl_config(config)
        print("result: passed")
    except UserError as error:
        print("result:", error)
"""


def build_config(*overrides, gpu_counts=(8,), dimensions=QWEN_7B, model=Path("/model")):
    settings = load_settings(overrides)
    plan = make_plan(settings, dimensions, build_gpu_cluster(*gpu_counts))
    return build_verl_config(settings, plan, JobDirectories(model, Path("/dätä=1"), Path("/out")))


def test_unsafe_verl_defaults_are_overridden():
    config = build_config(gpu_counts=(4, 4))
    rollout, trainer = config.actor_rollout_ref.rollout, config.trainer
    assert (config.algorithm.adv_estimator, config.algorithm.norm_adv_by_std_in_grpo, rollout.n) == ("grpo", False, 8)
    assert (rollout.name, rollout.max_model_len, rollout.tensor_model_parallel_size) == ("vllm", 4096 + 128, 1)
    assert (trainer.nnodes, trainer.n_gpus_per_node, trainer.save_freq, trainer.logger) == (2, 4, 50, ["console"])
    assert trainer.total_epochs >= trainer.total_training_steps == 500
    assert (config.data.train_files, trainer.default_local_dir) == ("/dätä=1/train.parquet", "/out/checkpoints")


def test_paper_preset_matches_published_setup():
    settings, config = load_settings(["preset=paper"]), build_config("preset=paper", dimensions=LLAMA_8B)
    actor = config.actor_rollout_ref.actor
    assert (settings.debate.n, settings.debate.rounds) == (2, 6)
    assert settings.debaters.temperature == settings.moderator.temperature == 0
    assert settings.label.scope == settings.moderator.view == "round"
    assert (settings.data.train, settings.data.limit) == (("gsm8k", "mmlu"), 500)
    assert set(settings.data.test) == {"gsm8k", "math500", "strategyqa", "mmlu", "amc"}
    assert settings.debaters.model == settings.moderator.model == "meta-llama/Llama-3.1-8B-Instruct"
    assert (config.actor_rollout_ref.rollout.n, config.algorithm.norm_adv_by_std_in_grpo) == (8, True)
    assert (actor.clip_ratio_low, actor.clip_ratio_high) == (0.2, 0.2)
    assert not (actor.use_kl_loss or config.algorithm.use_kl_in_reward or settings.train.warm.enabled)
    assert config.trainer.total_training_steps == config.metamod.max_uniform_steps == 3000


def test_pass_through_settings_take_precedence():
    config = build_config(
        "train.engine=deepspeed",
        "+train.deepspeed.zero_optimization.overlap_comm=false",
        "+train.verl.actor_rollout_ref.rollout.gpu_memory_utilization=0.3",
        "+train.verl.data.max_response_length=7",
    )
    rollout = config.actor_rollout_ref.rollout
    assert (rollout.gpu_memory_utilization, rollout.response_length) == (0.3, 7)
    assert config.actor_rollout_ref.actor.fsdp_config.deepspeed == {"zero_optimization": {"overlap_comm": False}}


def test_lora_scales_learning_rate():
    assert build_config(gpu_counts=(1,)).actor_rollout_ref.actor.optim.lr == pytest.approx(1e-5)
    assert build_config(gpu_counts=(8,)).actor_rollout_ref.actor.optim.lr == pytest.approx(1e-6)


def test_unknown_verl_key_is_rejected_outside_open_sections():
    with pytest.raises(UserError, match=r"train\.verl\.trainer\.save_frq: did you mean save_freq"):
        validate_verl_overrides({"trainer": {"save_frq": 1}})
    rollout = {"enable_sleep_mode": False, "engine_kwargs": {"vllm": {"block_size": 32}}}
    validate_verl_overrides(
        {"actor_rollout_ref": {"rollout": rollout, "model": {"override_config": {"rope_theta": 1}}}}
    )


def test_unsupported_sampling_option_is_rejected_for_transformers_rollout():
    with pytest.raises(UserError, match=r"top_k, .* need the vLLM rollout"):
        build_config("train.rollout=transformers", "+train.verl.actor_rollout_ref.rollout.top_k=5")


def test_plugins_are_listed_as_verl_external_modules():
    settings = load_settings(["train.plugins=[lab.losses]"])
    env = build_verl_environment(make_plan(settings, QWEN_7B, build_gpu_cluster(8)).engine, settings.train.plugins)
    assert env["VERL_USE_EXTERNAL_MODULES"].split(",")[-1] == "lab.losses"


@pytest.mark.slow
def test_presets_pass_verl_validation(tiny_model):
    """The plans are for the real models; the tiny one only gives verl a tokenizer and a configuration to open."""
    presets = {"preset=paper": LLAMA_8B, "preset=cluster": QWEN_7B}
    configs = [
        build_config(preset, gpu_counts=gpu_counts, dimensions=dimensions, model=tiny_model)
        for preset, dimensions in presets.items()
        for gpu_counts in [(1,), (8,), (8, 8)]
    ]
    configs.append(build_config("preset=cluster", "train.engine=deepspeed", "train.kl=0.01", model=tiny_model))
    configs.append(build_config("+train.verl.actor_rollout_ref.rollout.temprature=2", model=tiny_model))
    # In a subprocess, because verl fixes its platform on import.
    env = {name: value for name, value in os.environ.items() if not name.startswith("VERL_")}
    process = subprocess.run(
        [sys.executable, "-c", VALIDATION_SCRIPT], input=pickle.dumps(configs), capture_output=True, env=env
    )
    assert process.returncode == 0, process.stderr.decode()
    *valid_results, mistyped_result = [
        line for line in process.stdout.decode().splitlines() if line.startswith("result:")
    ]
    assert valid_results == ["result: passed"] * 7
    assert "verl rejects its configuration" in mistyped_result and "temprature" in mistyped_result
