"""The supervised updates of the warm start. They run inside GRPO's worker processes, so that verl starts once."""

import gc
import random
from collections.abc import Iterator
from pathlib import Path

import torch
from omegaconf import DictConfig
from verl.utils.device import get_torch_device

from metamod.errors import UserError
from metamod.models.tokenizer import load_chat_tokenizer
from metamod.training.prefix_sharing.packing import TokenSequence
from metamod.training.sft import sample_targets
from metamod.training.trainer_actor import StepReport, send_event
from metamod.training.verl_backend.dataset import StateDataset
from metamod.training.verl_backend.worker import EngineWorker


def run_sft_on_rank(config: DictConfig) -> None:
    """Train on this rank's slice of each batch, export the model, and free it. Every rank must call this."""
    worker = EngineWorker(config.actor_rollout_ref, "actor")
    worker.init_model()
    for step, rows in enumerate(_generate_batches(config), start=1):
        row_count = len(rows) // worker.world_size
        loss = worker.run_sft_step(rows[worker.rank * row_count :][:row_count])
        if worker.rank == 0:
            send_event(StepReport(step, {"loss": loss}))
    worker.export_model(str(Path(config.metamod.stage_directory, "model")))
    if worker.rank == 0:
        send_event(None)
    torch.distributed.barrier()
    worker.actor.engine.release_model()
    del worker
    gc.collect()
    get_torch_device().empty_cache()


def _generate_batches(config: DictConfig) -> Iterator[list[TokenSequence]]:
    tokenizer = load_chat_tokenizer(config.actor_rollout_ref.model.path, None)
    states = StateDataset(config.data.train_files, tokenizer.tokenizer, config.data)
    usable_indices = [index for index in range(len(states)) if states[index]["extra_info"]["answers"]]
    if not usable_indices:
        raise UserError("no training state has a debater's answer: raise debaters.max_tokens, or change debaters.model")
    rng = random.Random(config.data.seed)
    for _ in range(config.trainer.total_training_steps):
        rows = []
        for state in (states[index] for index in rng.choices(usable_indices, k=config.data.train_batch_size)):
            prompt = tuple(states.encode_state(state))
            for target in sample_targets(state["extra_info"]["answers"], state["extra_info"]["last"], rng):
                response = tokenizer.encode_reply(target)[: config.data.max_response_length]
                rows.append(TokenSequence(prompt, tuple(response)))
        yield rows
