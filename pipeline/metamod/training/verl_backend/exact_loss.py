"""The exact objective, as a loss for verl's engines.

With p the model's probability of generating an action and π = p / Σp over the state's candidate actions, it maximises

    Σ π(a) reward(a)  +  log Σ p(a)  +  exploration · mean log π(a)

The second term keeps the decisions valid, which π does not measure. The first has almost no gradient for an action
with a low probability, such as a long one. The third keeps its full gradient there, and preserves the order of the
actions by expected reward.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu

from metamod.training.prefix_sharing.packing import TokenSequence
from metamod.training.verl_backend.batches import build_supervised_batch


class ActionSet(NamedTuple):
    """The token ids of a state and of its candidate actions, of which there may be none."""

    prompt: list[int]
    actions: list[list[int]]
    rewards: list[float]


def build_action_batch(action_sets: Sequence[ActionSet], rank_count: int) -> TensorDict:
    """Pad all states to one row count, so that no state is split across ranks. Padding adds no node to the tree."""
    rows_per_state = max(1, *(len(action_set.actions) for action_set in action_sets))
    padding_states = [ActionSet(action_sets[0].prompt[:1], [], [])] * (-len(action_sets) % rank_count)
    rows, rewards, mask = [], [], []
    for prompt, actions, action_rewards in (*action_sets, *padding_states):
        padding_count = rows_per_state - len(actions)
        rows += [TokenSequence(tuple(prompt), tuple(action)) for action in (*actions, *[prompt[:1]] * padding_count)]
        rewards += action_rewards + [0.0] * padding_count
        mask += [True] * len(actions) + [False] * padding_count
    batch = build_supervised_batch(rows)
    batch.update({"rewards": torch.tensor(rewards), "action_mask": torch.tensor(mask), "row": torch.arange(len(rows))})
    tu.assign_non_tensor(batch, rows_per_state=rows_per_state, state_count=len(action_sets), num_mini_batch=1)
    return batch


def compute_action_scores(log_probs: Any, batch: TensorDict) -> torch.Tensor:
    """Return each action's log-probability, with shape (states, rows_per_state)."""
    masked, lengths = log_probs.values() * batch["loss_mask"].values().roll(-1), log_probs.offsets().diff()
    totals: torch.Tensor = masked.new_zeros(len(lengths)).index_add(0, torch.repeat_interleave(lengths), masked)
    return totals.view(-1, batch["rows_per_state"])


def compute_exact_loss(
    model_output: dict[str, torch.Tensor], data: TensorDict, dp_group: Any = None, *, exploration: float
) -> tuple[torch.Tensor, dict[str, Any]]:
    scores = compute_action_scores(model_output["log_probs"], data)
    mask, rewards = (data[name].view_as(scores) for name in ("action_mask", "rewards"))
    logits = scores.masked_fill(~mask, -1e9)  # finite, so that a state without actions gives zeros, not NaN
    log_policy = logits.log_softmax(-1)
    barrier = (log_policy * mask).sum(-1) / mask.sum(-1).clamp(min=1)
    objective = (log_policy.exp() * rewards).sum(-1) + logits.logsumexp(-1) * mask.any(-1) + exploration * barrier
    # verl returns no model output from an update, but it passes list-valued metrics through.
    row_scores = list(zip(data["row"].tolist(), scores.flatten().tolist(), strict=True))
    return -objective.sum() / data["state_count"] * data["dp_size"], {"scores": row_scores}
