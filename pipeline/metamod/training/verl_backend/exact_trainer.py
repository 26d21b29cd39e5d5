"""verl's trainer with the exact objective. The loop, the data order, checkpoints and resume are verl's."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import batched
from statistics import fmean
from typing import Any, NamedTuple, override

import transfer_queue as tq
from omegaconf import DictConfig
from transfer_queue import KVBatchMeta
from verl.utils import tensordict_utils as tu
from verl.utils.debug import marked_timer
from verl.utils.metric import reduce_metrics

from metamod.models.tokenizer import ChatTokenizer
from metamod.moderator.action_scores import ActionDistribution
from metamod.moderator.decision import list_candidate_actions
from metamod.settings import RewardSettings
from metamod.training.reward import RewardInfo, compute_reward_info, compute_step_metrics, compute_validation_metrics
from metamod.training.trainer_actor import TrainerActor
from metamod.training.verl_backend.dataset import StateDataset
from metamod.training.verl_backend.exact_loss import (
    ActionSet,
    build_action_batch,
    compute_action_scores,
    compute_exact_loss,
)
from metamod.training.verl_backend.trainer import ModeratorTrainer

_VALIDATION_BATCH_FACTOR = 16  # states per validation call to the workers, as a multiple of train.batch


class _RewardedState(NamedTuple):
    action_set: ActionSet
    reward_infos: list[RewardInfo]  # one per action; without actions, one for the empty response


class ExactTrainer(ModeratorTrainer):
    _enable_hybrid_replicas = False  # verl then builds no rollout

    def __init__(self, config: DictConfig, trainer_actor: TrainerActor) -> None:
        config.actor_rollout_ref.rollout.update(name="transformers", nnodes=1)  # verl checks both even without servers
        super().__init__(config, trainer_actor)
        self._reward_settings = RewardSettings(**config.metamod.reward)

    @override
    def on_init_end(self) -> None:
        self.actor_rollout_wg.set_loss_fn(partial(compute_exact_loss, exploration=self.config.metamod.exploration))

    @override
    def on_step_end(self) -> None:
        """Skip the weight transfer, because there is no rollout."""

    @override
    def step(self, metrics: dict[str, Any], timing_raw: dict[str, float]) -> KVBatchMeta:
        prompts = self._next_train_batch()
        states = [self._reward_actions(self.train_dataset, index) for index in prompts["index"].tolist()]
        batch = build_action_batch([state.action_set for state in states], self._data_parallel_size)
        with marked_timer("update_actor", timing_raw):
            actor_metrics = tu.get(self.actor_rollout_wg.update_actor(batch), "metrics")
        row_scores = [score for _, score in sorted(dict(actor_metrics.pop("scores")).items())]
        state_scores = batched(row_scores, batch["rows_per_state"])  # noqa: B911
        outcomes = list(map(_select_action, states, state_scores, strict=False))
        metrics.update({f"actor/{name}": value for name, value in reduce_metrics(actor_metrics).items()})
        metrics.update(compute_step_metrics(outcomes, range(len(outcomes))))
        metrics["groups/uniform"] = fmean(len(set(state.action_set.rewards)) <= 1 for state in states)
        keys = list(prompts["uid"])  # verl's loop ends a step by clearing its keys from the queue
        return tq.kv_batch_put(keys=keys, partition_id="train", tags=[{"is_prompt": True} for _ in keys])

    @override
    def _compute_metrics(
        self, batch: Any, metrics: dict[str, Any], timing_raw: dict[str, float], global_steps: int, epoch: int
    ) -> None:
        metrics.update({f"timing_s/{name}": seconds for name, seconds in timing_raw.items()})
        metrics.update({"training/global_step": global_steps, "training/epoch": epoch})
        metrics["perf/tokens_per_second"] = metrics["actor/computed_tokens"] / timing_raw["step"]
        self._report_step(metrics)

    @override
    def _validate(self) -> dict[str, float]:
        batch_size = _VALIDATION_BATCH_FACTOR * self.config.data.train_batch_size
        outcomes: list[RewardInfo] = []
        for indices in batched(range(len(self.val_dataset)), batch_size):  # noqa: B911
            states = [self._reward_actions(self.val_dataset, index) for index in indices]
            batch = build_action_batch([state.action_set for state in states], self._data_parallel_size)
            tu.assign_non_tensor(batch, compute_loss=False)
            scores = compute_action_scores(self.actor_rollout_wg.compute_log_prob(batch)["log_probs"], batch)
            outcomes += map(_select_action, states, scores.tolist(), strict=False)
        return self._report_initial_validation(compute_validation_metrics(outcomes))

    def _reward_actions(self, dataset: StateDataset, index: int) -> _RewardedState:
        row = dataset[index]
        texts = list_candidate_actions(row["extra_info"]["answers"], row["extra_info"]["last"])
        reward_infos = [compute_reward_info(text, row, self._reward_settings) for text in texts or [""]]
        actions = [ChatTokenizer(self.tokenizer).encode_reply(text) for text in texts]
        rewards = [info["score"] for info in reward_infos[: len(texts)]]
        return _RewardedState(ActionSet(dataset.encode_state(row), actions, rewards), reward_infos)


def _select_action(state: _RewardedState, padded_scores: Sequence[float]) -> RewardInfo:
    """Return the reward info of the model's choice, with `valid` set to the total probability of the candidates."""
    if not (scores := padded_scores[: len(state.action_set.actions)]):
        return state.reward_infos[0]
    distribution = ActionDistribution.from_log_probs(scores, bool(state.reward_infos[0]["last"]))
    preferences = distribution.preferences  # of the stop actions, which are the last ones
    best_index = preferences.index(max(preferences)) - len(preferences) if distribution.prefers_stop else 0
    return state.reward_infos[best_index] | {"valid": min(1.0, sum(map(math.exp, scores)))}
