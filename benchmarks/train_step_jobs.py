"""What `train_step.py` runs inside Ray: fixed samples, and verl's trainer with and without our step and engine."""

import os
import random

import ray
import transfer_queue as tq
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput
from verl.trainer.ppo.v1 import AgentLoopManagerTQ
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync
from verl.workers.engine import EngineRegistry, FSDPEngineWithLMHead

from metamod.training.trainer_actor import StepReport
from metamod.training.verl_backend.step_trainer import StepTrainer
from metamod.training.verl_backend.transformers_rollout import SamplingWorker

RESPONSE_TOKENS = 12
FIRST_STEP_TOKENS = 16  # the first step, which allocates the optimiser's state, is not timed

if os.environ.get("VERL_PLATFORM") == "cpu":  # verl registers its engine for accelerators only
    EngineRegistry.register("language_model", "fsdp2", "cpu")(FSDPEngineWithLMHead)


class FixedSamples(AgentLoopBase):
    """Random tokens and rewards: the worst case for us, as no two replies or prompts overlap and nothing is skipped."""

    async def run(self, sampling_params, **row):
        step, group = int(row["global_steps"]), int(row["index"])
        length = FIRST_STEP_TOKENS if step == 1 else row["extra_info"]["prompt_tokens"]
        tokens = range(100, self.tokenizer.vocab_size)
        rng = random.Random(f"{step} {group} {row['session_id']}")
        return AgentLoopOutput(
            prompt_ids=random.Random(f"{step} {group}").choices(tokens, k=length),
            response_ids=rng.choices(tokens, k=RESPONSE_TOKENS),
            response_mask=[1] * RESPONSE_TOKENS,
            reward_score=rng.random(),
            num_turns=2,
            metrics={},
            extra_fields={"reward_extra_info": {}, "min_global_steps": step - 1, "max_global_steps": step - 1},
        )


def fit_ours(config, trainer_actor):
    fit_timed(StepTrainer, config, trainer_actor)


def fit_stock(config, trainer_actor):
    fit_timed(PPOTrainerSync, config, trainer_actor)


def fit_timed(trainer_class, config, trainer_actor):
    class TimedTrainer(trainer_class):
        def _init_resource_pool_mgr(self):
            """Both variants sample with transformers, which needs no vLLM."""
            super()._init_resource_pool_mgr()
            self.role_worker_mapping = dict.fromkeys(self.role_worker_mapping, ray.remote(SamplingWorker))

        def _compute_metrics(self, batch, metrics, *args, **kwargs):
            super()._compute_metrics(batch, metrics, *args, **kwargs)
            data = tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=["input_ids"])
            metrics["distinct"] = len({tuple(row.tolist()) for row in data["input_ids"].unbind()}) / len(batch)
            trainer_actor.report_step(
                StepReport(self.global_steps, {name: float(value) for name, value in metrics.items()})
            )

    tq.init(config.transfer_queue)
    try:
        trainer = TimedTrainer(config)
        trainer.init()
        trainer.fit(AgentLoopManagerTQ.create(config=config, llm_client=trainer.get_llm_client()))
    finally:
        tq.close()
