"""Time a training step of verl's trainer with our step and engine, and with verl's own, on the same batches.

    python benchmarks/train_step.py --prompt 768 --groups 4 moderator.model=HuggingFaceTB/SmolLM2-135M-Instruct

Further arguments are settings. With `--real`, the model samples its own decisions on the states of their dataset.
Both variants get the same precision, optimiser kernel, gradient checkpointing and rollout.
"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import fmean

import pyarrow
import pyarrow.parquet
from omegaconf import OmegaConf

from metamod.runtime.ray_session import open_ray_session
from metamod.settings.load import load_settings
from metamod.training.dataset import build_dataset
from metamod.training.launcher import count_slots, download_base_model, plan_training
from metamod.training.verl_backend.config import JobDirectories, build_verl_config, build_verl_environment

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
TIMING_ONLY = {"trainer": {"val_before_train": False, "save_freq": -1, "test_freq": -1}}


def list_stock_overrides(device, arguments):
    overrides = ["actor.optim.override_optimizer_config.fused=true"]
    if device == "cuda":  # what verl recommends; it needs flash-attn
        flash = "model.override_config.attn_implementation=flash_attention_2"
        return [*overrides, flash, "model.use_remove_padding=true", "model.use_fused_kernels=true"]
    # About 1,000 tokens at a time: with 768-token prompts, two rows, packed rows and fused kernels were all slower.
    rows = 4 if arguments.real or arguments.prompt <= 256 else 1
    overrides += ["actor.use_dynamic_bsz=false", f"actor.ppo_micro_batch_size_per_gpu={rows}"]
    return [*overrides, "rollout.log_prob_use_dynamic_bsz=false", f"rollout.log_prob_micro_batch_size_per_gpu={rows}"]


def write_fixed_dataset(directory, groups, token_count):
    state = {
        "data_source": "fixed",
        "prompt": [{"role": "user", "content": ""}],
        "extra_info": {"prompt_tokens": token_count},
    }
    for name in ("train", "val"):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([state] * groups), directory / f"{name}.parquet")
    (directory / "agents.yaml").write_text("- {name: decision, _target_: train_step_jobs.FixedSamples}\n")
    return directory


def measure_steps(variant, arguments, directory):
    """Return verl's metrics for each timed step."""
    overrides = [f"train.batch={arguments.groups}", f"train.steps={arguments.steps + 1}", "train.rollout=transformers"]
    if not arguments.real:
        overrides.append(f"moderator.max_prompt_tokens={arguments.prompt}")
    if variant == "stock":
        overrides += ["train.engine=fsdp", "train.share_prompt=false"]
    settings = load_settings([*arguments.settings, *overrides])
    plan = plan_training(settings)
    if arguments.real:
        dataset_directory = build_dataset(settings).path
    else:
        dataset_directory = write_fixed_dataset(directory, arguments.groups, arguments.prompt)
    directories = JobDirectories(download_base_model(settings.moderator), dataset_directory, directory)
    config = build_verl_config(settings, plan, directories)
    OmegaConf.set_struct(config, False)
    config.merge_with(TIMING_ONLY)
    if not arguments.real:
        config.actor_rollout_ref.rollout.agent.agent_loop_config_path = str(directory / "agents.yaml")
    env = build_verl_environment(plan.engine, settings.train.plugins)
    env["PYTHONPATH"] = os.pathsep.join([str(BENCHMARKS_DIRECTORY), os.environ.get("PYTHONPATH", "")])
    if variant == "stock":
        config.actor_rollout_ref.merge_with_dotlist(
            list_stock_overrides(plan.engine.device, arguments) + arguments.stock
        )
        config.actor_rollout_ref.model.external_lib = "train_step_jobs"
        del env["VERL_ENGINE_VENDOR"]
    with open_ray_session(settings.ray, count_slots(plan)):
        from metamod.training.trainer_actor import start_job

        with start_job(f"train_step_jobs:fit_{variant}", config, env, arguments.log, settings.ray.start_timeout) as job:
            return [step.metrics for step in job.start_phase()][1:]


def get_step_seconds(metrics):
    return metrics["timing_s/step"] - metrics["timing_s/gen"]


def print_report(variant, steps):
    def compute_mean(name):
        return fmean(step[name] for step in steps)

    lines = [
        f"{variant}: step {' '.join(f'{get_step_seconds(step):.2f}' for step in steps)} s",
        f"old log-probabilities {compute_mean('timing_s/old_log_prob'):.2f} s",
        f"update {compute_mean('timing_s/update_actor'):.2f} s",
        f"generation, timed separately, {compute_mean('timing_s/gen'):.2f} s",
        f"peak memory {steps[-1]['actor/perf/max_memory_allocated_gb']:.1f} GiB",
        f"prompts of {compute_mean('prompt_length/mean'):.0f} tokens",
        f"responses of {compute_mean('response_length/mean'):.1f} tokens",
        f"{compute_mean('distinct'):.0%} of the rows distinct",
        f"gradient norms {[round(step['actor/grad_norm'], 5) for step in steps]}",
    ]
    print(*lines, sep="\n  ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--prompt", type=int, default=768, help="tokens of each fixed prompt")
    parser.add_argument("--groups", type=int, default=4, help="prompts in a step")
    parser.add_argument("--steps", type=int, default=2, help="timed steps")
    parser.add_argument("--real", action="store_true", help="sampled decisions in place of fixed batches")
    parser.add_argument("--stock", action="append", default=[], help="KEY=VALUE under stock verl's actor_rollout_ref")
    parser.add_argument("--only", choices=["ours", "stock"])
    parser.add_argument("--log", type=lambda text: Path(text).resolve(), default=os.devnull, help="for verl's output")
    arguments = parser.parse_intermixed_args()
    results = {}
    for variant in [arguments.only] if arguments.only else ["ours", "stock"]:
        with tempfile.TemporaryDirectory() as directory:
            results[variant] = measure_steps(variant, arguments, Path(directory))
        print_report(variant, results[variant])
    if not arguments.only:
        ours, stock = (sum(map(get_step_seconds, steps)) for steps in results.values())
        norms = [[step["actor/grad_norm"] for step in steps] for steps in results.values()]
        max_difference = max(abs(a - b) / max(a, b, 1e-12) for a, b in zip(*norms, strict=True))
        print(
            f"{stock / ours:.1f} times as fast; the gradient norms differ by {max_difference:.0e} at most, relatively"
        )


if __name__ == "__main__":
    main()
