"""Conversion between verl's batches of nested tensors and lists of token ids."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu

from metamod.training.prefix_sharing.packing import TokenSequence

_ADVANTAGE_TOLERANCE = 1e-6  # the mean of equal rewards can differ from them by a rounding error


def to_nested_tensor(rows: Iterable[Sequence[float]]) -> torch.Tensor:
    return torch.nested.as_nested_tensor([torch.tensor(row) for row in rows], layout=torch.jagged)


def _to_lists(tensor: torch.Tensor) -> list[list[Any]]:
    values, offsets = tensor.values().tolist(), tensor.offsets().tolist()  # type: ignore[attr-defined]
    return [values[start:end] for start, end in pairwise(offsets)]


def read_rows(batch: TensorDict) -> list[TokenSequence]:
    """Split each row at its first token with a loss. `loss_mask` spans the response (PPO) or the row (SFT)."""
    rows = []
    for tokens, mask in zip(_to_lists(batch["input_ids"]), _to_lists(batch["loss_mask"]), strict=True):
        start = max(1, len(tokens) - len(mask) + (mask.index(1) if 1 in mask else 0))
        rows.append(TokenSequence(tuple(tokens[:start]), tuple(tokens[start:])))
    return rows


def split_batch(batch: TensorDict, partitions: Iterable[list[int]]) -> Iterator[TensorDict]:
    """Yield a micro-batch for each list of row indices. verl would unbind `batch` again for each one."""
    ragged = {name: value.unbind() for name, value in batch.items() if torch.is_tensor(value) and value.is_nested}
    for indices in partitions:
        micro_batch = tu.index_select_tensor_dict(batch.exclude(*ragged), indices)
        for name, rows in ragged.items():
            micro_batch[name] = tu.nested_tensor_from_tensor_list([rows[i] for i in indices], batch[name]._ragged_idx)
        yield micro_batch


def find_rows_with_advantage(batch: TensorDict) -> list[int]:
    rows = _to_lists(batch["advantages"])
    return [index for index, row in enumerate(rows) if any(abs(value) > _ADVANTAGE_TOLERANCE for value in row)]


def build_supervised_batch(rows: Sequence[TokenSequence]) -> TensorDict:
    """Return the columns that verl's `sft_loss` reads, with a loss on the responses only."""
    columns = {
        "input_ids": to_nested_tensor(row.prompt + row.response for row in rows),
        "position_ids": to_nested_tensor(range(len(row.prompt) + len(row.response)) for row in rows),
        "loss_mask": to_nested_tensor([0] * len(row.prompt) + [1] * len(row.response) for row in rows),
    }
    return tu.get_tensordict(columns, {"temperature": 1.0})
