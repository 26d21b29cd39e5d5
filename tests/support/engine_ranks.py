"""One rank of the engine tests: verl's real worker on a tiny model, without Ray. Its argument is DIRECTORY.

Each case writes its results to DIRECTORY/CASE.pt and its exported model to DIRECTORY/CASE/.
"""

import os
import random
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from tokenizers import Tokenizer, models
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast
from verl.utils import tensordict_utils as tu
from verl.utils.metric import reduce_metrics
from verl.workers.engine import EngineRegistry, FSDPEngineWithLMHead
from verl.workers.utils.padding import response_from_nested

from metamod.training.prefix_sharing.packing import TokenSequence
from metamod.training.verl_backend.batches import to_nested_tensor
from metamod.training.verl_backend.exact_loss import ActionSet, build_action_batch, compute_exact_loss
from metamod.training.verl_backend.worker import EngineWorker
from support.engine_options import CPU_ENGINE_OPTIONS

OUTPUT_DIRECTORY, RANK, WORLD_SIZE = Path(sys.argv[1]), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
VOCABULARY_SIZE, GROUP_COUNT, GROUP_SIZE = 50, 4, 4
# A large epsilon keeps Adam from amplifying rounding errors. Clipping is active, and the learning rate changes.
ADAM = {"lr": 0.01, "clip_grad": 0.5, "lr_scheduler_type": "cosine", "override_optimizer_config": {"eps": 1e-3}}
UNIT_SGD = {"optimizer": "SGD", "lr": 1.0, "weight_decay": 0.0, "clip_grad": 1e9}  # a step is minus the gradient
# Which groups have an advantage in each step: most; none; only the first rank's; all.
GROUPS_WITH_ADVANTAGE = [{0, 2, 3}, set(), {1}, {0, 1, 2, 3}]


def write_model(name, model_type, **options):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = AutoConfig.for_model(
        model_type, vocab_size=VOCABULARY_SIZE, num_hidden_layers=2, initializer_range=0.2, **sizes, **options
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(OUTPUT_DIRECTORY / name)
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(VOCABULARY_SIZE)}, "w0"))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="w1", pad_token="w0").save_pretrained(
        OUTPUT_DIRECTORY / name
    )


def start_worker(model="tied", actor=None, role="actor", use_verl_engine=False, **options):
    with initialize_config_module("verl.trainer.config", version_base=None):
        config = compose("ppo_trainer")
    OmegaConf.set_struct(config, False)
    overrides = {"model": {"path": str(OUTPUT_DIRECTORY / model)}, "actor": {"optim": {"total_training_steps": 5}}}
    overrides["rollout"] = {"name": "transformers"}  # verl reads it even without a rollout
    config.merge_with(
        replace(CPU_ENGINE_OPTIONS, **options).build_config(),
        {"actor_rollout_ref": overrides},
        {"actor_rollout_ref": {"actor": actor or {"optim": ADAM}}},
    )
    worker = EngineWorker(config.actor_rollout_ref, role)
    with mock.patch.dict(os.environ, {"VERL_ENGINE_VENDOR": "verl"} if use_verl_engine else {}):
        worker.init_model()
    return worker


def build_batch(step):
    """Return this rank's groups. Prompts share a prefix; responses vary in length, repeat, and prefix one another."""
    rng = random.Random(step)

    def sample_tokens(count):
        return [rng.randrange(2, VOCABULARY_SIZE) for _ in range(count)]

    rows = []
    for group in range(GROUP_COUNT):
        prompt, response = [5, 6, 7, *sample_tokens(rng.randrange(15, 40))], sample_tokens(6)
        for sample in (
            response,
            response[: rng.randrange(1, 6)],
            response[:2] + sample_tokens(rng.randrange(1, 9)),
            response,
        ):
            rows.append((prompt, sample, rng.gauss(0, 1) * (group in GROUPS_WITH_ADVANTAGE[step])))
    rows = rows[RANK * len(rows) // WORLD_SIZE : (RANK + 1) * len(rows) // WORLD_SIZE]
    mask = to_nested_tensor([1] * len(response) for _, response, _ in rows)
    columns = {
        "prompts": to_nested_tensor(prompt for prompt, _, _ in rows),
        "responses": to_nested_tensor(response for _, response, _ in rows),
        "input_ids": to_nested_tensor(prompt + response for prompt, response, _ in rows),
        "position_ids": to_nested_tensor(range(len(prompt + response)) for prompt, response, _ in rows),
        "advantages": to_nested_tensor([advantage] * len(response) for _, response, advantage in rows),
        "response_mask": mask,
        "loss_mask": mask,
    }
    return tu.get_tensordict(
        columns, {"temperature": 0.7, "global_batch_size": GROUP_COUNT * GROUP_SIZE, "num_mini_batch": 1}
    )


def score_batch(infer, step=0):
    data = build_batch(step)
    tu.assign_non_tensor(data, compute_loss=False, calculate_entropy=True)
    output = infer(data)
    return {name: response_from_nested(output[name], data["response_mask"]) for name in ("log_probs", "entropy")}


def run_steps(worker, steps):
    """Return each step's metrics. verl's own engine gets its pass for old log-probabilities and skips no row."""
    metrics = []
    for step in steps:
        data = build_batch(step)
        if type(worker.actor.engine) is FSDPEngineWithLMHead:
            data["old_log_probs"] = score_batch(worker.compute_log_prob, step)["log_probs"]
        tu.assign_non_tensor(data, advantage_only=True)
        metrics.append(
            {name: float(value) for name, value in reduce_metrics(worker.update_actor(data)["metrics"]).items()}
        )
    return metrics


def save_results(case, worker, **results):
    weights = {name: weight.clone() for name, weight in worker.actor.engine.get_per_tensor_param()[0]}
    if hasattr(worker.actor.engine, "export_model"):
        worker.export_model(str(OUTPUT_DIRECTORY / case))
    buffers = worker.actor.engine.module.named_buffers()
    results["frequencies"] = [buffer for name, buffer in buffers if name.endswith(".inv_freq")]
    if RANK == 0:
        torch.save(results | {"weights": weights}, OUTPUT_DIRECTORY / f"{case}.pt")


def run_single_step_case(case, **options):
    worker = start_worker(**options)
    scores = {name: value.values() for name, value in score_batch(worker.compute_log_prob).items()}
    save_results(case, worker, **scores, metrics=run_steps(worker, [0]))


def run_multi_step_case(case, resume=False, **options):
    worker = start_worker(**options)
    metrics = run_steps(worker, [0, 1])
    if resume:
        for name in ("older", "newer"):
            worker.save_checkpoint(str(OUTPUT_DIRECTORY / f"{case}-{name}"), max_ckpt_to_keep=1)
    save_results(case, worker, metrics=metrics + run_steps(worker, [2, 3]))
    if resume:
        worker = start_worker(**options)
        worker.load_checkpoint(str(OUTPUT_DIRECTORY / f"{case}-newer"))
        save_results(f"{case}-resumed", worker, metrics=run_steps(worker, [2, 3]))


def run_exact_case(case, **options):
    """Three states on two ranks, the last without an action; a micro-batch holds one state."""
    action_sets = [
        ActionSet([3, 4, 5], [[6, 1], [7, 8, 9, 1], [7, 8, 10, 1]], [1.0, 3.0, 0.5]),
        ActionSet([3, 9], [[7, 1], [11, 1]], [0.0, 2.0]),
        ActionSet([8, 8], [], []),
    ]
    worker = start_worker(actor={"optim": UNIT_SGD}, micro_batch_tokens=5, **options)
    worker.set_loss_fn(partial(compute_exact_loss, exploration=0.3))
    rank_batch = tu.chunk_tensordict(build_action_batch(action_sets, WORLD_SIZE), WORLD_SIZE)[RANK]
    metrics = worker.update_actor(rank_batch)["metrics"]
    save_results(case, worker, action_sets=list(map(tuple, action_sets)), scores=dict(metrics["scores"]))


def run_one_rank_cases():
    write_model("tied", "llama", tie_word_embeddings=True)
    write_model("untied", "llama", tie_word_embeddings=False)
    write_model("recurrent", "lfm2", layer_types=["conv", "full_attention"], block_auto_adjust_ff_dim=False)
    for prefix, use_verl_engine in (("verl", True), ("ours", False)):
        run_case = partial(run_single_step_case, use_verl_engine=use_verl_engine)
        run_case(f"{prefix}-token-mean", actor={"optim": UNIT_SGD})
        run_case(f"{prefix}-seq-mean", actor={"optim": UNIT_SGD, "loss_agg_mode": "seq-mean-token-mean"})
        run_case(f"{prefix}-recurrent", actor={"optim": UNIT_SGD}, model="recurrent")
    run_single_step_case("unshared", actor={"optim": UNIT_SGD}, share_prompt=False)
    for model in ("tied", "untied"):
        run_multi_step_case(f"verl-{model}", use_verl_engine=True, model=model)

    worker = start_worker(lora_rank=4)
    save_results(
        "lora-one-rank",
        worker,
        metrics=run_steps(worker, range(4)),
        log_probs=compute_log_probs(worker.compute_log_prob),
    )
    worker = start_worker(actor={"optim": UNIT_SGD})
    prompts, responses = [[3, 4, 5], [3, 4, 5], [9, 8]], [[6, 7], [6, 1, 2], [1]]
    loss = worker.run_sft_step(list(map(TokenSequence, map(tuple, prompts), map(tuple, responses), strict=True)))
    save_results("supervised", worker, prompts=prompts, responses=responses, loss=loss)
    rows = build_batch(0)
    torch.save(
        {
            "reference": compute_log_probs(start_worker(role="ref").compute_ref_log_prob),
            "prompts": [row.tolist() for row in rows["prompts"].unbind()],
            "responses": [row.tolist() for row in rows["responses"].unbind()],
        },
        OUTPUT_DIRECTORY / "first-batch.pt",
    )


def compute_log_probs(infer):
    return score_batch(infer)["log_probs"].values()


def run_two_rank_cases():
    run_exact_case("exact")
    run_exact_case("exact-unshared", share_prompt=False)
    engines = {"fsdp": {}, **{f"zero{stage}": {"engine": "deepspeed", "zero_stage": stage} for stage in (2, 3)}}
    for name, engine in engines.items():
        run_multi_step_case(f"{name}-tied", resume=True, **engine)
        run_multi_step_case(f"{name}-untied", model="untied", gradient_checkpointing=True, **engine)
        run_multi_step_case(f"{name}-bf16", resume=True, precision="bf16", gradient_checkpointing=True, **engine)
        if engine:
            offloaded = {"optim": ADAM, "fsdp_config": {"optimizer_offload": True}}
            run_multi_step_case(f"{name}-offload", actor=offloaded, **engine)
    run_multi_step_case("lora", resume=True, lora_rank=4, gradient_checkpointing=True)
    run_multi_step_case("lora-bf16", resume=True, lora_rank=4, precision="bf16", gradient_checkpointing=True)


if __name__ == "__main__":
    EngineRegistry.register("language_model", "fsdp2", "cpu", "verl")(FSDPEngineWithLMHead)
    torch.distributed.init_process_group(
        "gloo", f"file://{OUTPUT_DIRECTORY}/rendezvous-{WORLD_SIZE}", rank=RANK, world_size=WORLD_SIZE
    )
    if WORLD_SIZE == 1:
        run_one_rank_cases()
    else:
        run_two_rank_cases()
    torch.distributed.destroy_process_group()
