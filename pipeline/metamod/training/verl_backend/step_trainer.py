"""verl's synchronous training step, without the work that cannot change the gradient."""

from typing import Any, override

import ray
import transfer_queue as tq
from omegaconf import DictConfig
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.padding_utils import upsample_batch_to_divisible_size
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync

from metamod.training.prefix_sharing.packing import RowGroup, assign_to_ranks
from metamod.training.verl_backend.batches import find_rows_with_advantage
from metamod.training.verl_backend.worker import EngineWorker


class StepTrainer(PPOTrainerSync):  # type: ignore[misc]
    worker_class: type[EngineWorker] = EngineWorker

    def __init__(self, config: DictConfig) -> None:
        config.trainer.v1.trainer_mode = "sync"  # under any other name verl builds its asynchronous buffer
        super().__init__(config)

    @override
    def _init_resource_pool_mgr(self) -> None:
        super()._init_resource_pool_mgr()
        for role in self.role_worker_mapping:
            if role.name.startswith("Actor"):
                self.role_worker_mapping[role] = ray.remote(self.worker_class)

    @property
    def _data_parallel_size(self) -> int:
        actor = self.config.actor_rollout_ref.actor
        sp_size = max(actor.ulysses_sequence_parallel_size, actor.fsdp_config.ulysses_sequence_parallel_size)
        return int(self.actor_rollout_wg.world_size // sp_size)

    @override
    def _balance_batch(self, batch: KVBatchMeta, metrics: dict[str, Any], **_: Any) -> KVBatchMeta:
        """Balance by group. verl balances by row, so that every rank would compute every prompt."""
        multiple = self._get_required_batch_multiple(self._data_parallel_size)
        batch = upsample_batch_to_divisible_size(batch, multiple, self.tokenizer.eos_token_id)
        self._reorder_for_ranks(batch, set(range(len(batch))))
        return batch

    def _reorder_for_ranks(self, batch: KVBatchMeta, computed_indices: set[int]) -> None:
        indices_by_prompt: dict[str, list[int]] = {}
        for i, key in enumerate(batch.keys):
            indices_by_prompt.setdefault(key.rsplit("_", 2)[0], []).append(i)  # a key is PROMPT_SAMPLE_TURN
        groups = []
        for indices in indices_by_prompt.values():
            tags = [batch.tags[i] for i in indices if i in computed_indices]
            token_count = tags[0]["prompt_len"] + sum(tag["response_len"] for tag in tags) if tags else 0
            groups.append(RowGroup(indices, token_count))
        batch.reorder(assign_to_ranks(groups, self._data_parallel_size))

    @override
    def _compute_old_log_prob(self, batch: KVBatchMeta, metrics: dict[str, Any]) -> KVBatchMeta:
        actor, rollout = self.config.actor_rollout_ref.actor, self.config.actor_rollout_ref.rollout
        is_single_update = actor.ppo_epochs == 1 and len(batch) <= actor.ppo_mini_batch_size * rollout.n
        has_other_readers = (
            rollout.calculate_log_probs
            or self.config.algorithm.use_kl_in_reward
            or actor.get("calculate_sum_pi_squared", False)
        )
        if is_single_update and not has_other_readers:
            return batch  # the engine uses the update's own log-probabilities, detached
        return super()._compute_old_log_prob(batch, metrics)

    @override
    def _update_actor(self, batch: KVBatchMeta, metrics: dict[str, Any]) -> KVBatchMeta:
        actor = self.config.actor_rollout_ref.actor
        has_other_terms = actor.use_kl_loss or actor.entropy_coeff or actor.calculate_entropy
        # Other policy losses compare rows with each other, or penalise them regardless of their advantage.
        if actor.policy_loss.loss_mode == "vanilla" and not has_other_terms:
            batch.extra_info["advantage_only"] = True
            if self._data_parallel_size > 1:
                data = tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=["advantages"])
                self._reorder_for_ranks(batch, set(find_rows_with_advantage(data)))
        return super()._update_actor(batch, metrics)
