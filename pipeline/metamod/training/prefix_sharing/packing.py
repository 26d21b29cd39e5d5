"""Assignment of a batch's rows to ranks and to micro-batches."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class TokenSequence(NamedTuple):
    prompt: tuple[int, ...]
    response: tuple[int, ...]


class RowGroup(NamedTuple):
    """Rows that share a forward pass, and the number of tokens that it computes for them."""

    indices: list[int]
    token_count: int


def group_by_prompt(rows: Sequence[TokenSequence], indices: Iterable[int]) -> list[RowGroup]:
    indices_by_prompt: dict[tuple[int, ...], list[int]] = {}
    for index in indices:
        indices_by_prompt.setdefault(rows[index].prompt, []).append(index)
    groups = []
    for prompt, members in indices_by_prompt.items():
        prefixes = {rows[i].response[:end] for i in members for end in range(1, len(rows[i].response))}
        groups.append(RowGroup(members, len(prompt) + len(prefixes)))
    return groups


def group_consecutive(rows: Sequence[TokenSequence], indices: list[int], size: int) -> list[RowGroup]:
    """Return groups of `size` consecutive `indices`, with their token counts without prefix sharing."""
    chunks = [indices[start : start + size] for start in range(0, len(indices), size)]
    return [RowGroup(chunk, sum(len(rows[i].prompt) + len(rows[i].response) for i in chunk)) for chunk in chunks]


def balance_groups(groups: Sequence[RowGroup], partition_count: int) -> list[RowGroup]:
    """Merge `groups` into partitions with similar token counts. With too few groups, some partitions are empty."""
    indices: list[list[int]] = [[] for _ in range(partition_count)]
    token_counts = [0] * partition_count
    for group in sorted(groups, key=lambda group: -group.token_count):
        smallest = token_counts.index(min(token_counts))
        indices[smallest] += group.indices
        token_counts[smallest] += group.token_count
    return list(map(RowGroup, indices, token_counts, strict=False))


def count_micro_batches(groups: Sequence[RowGroup], max_tokens: int) -> int:
    """Return how many partitions `balance_groups` needs to stay within `max_tokens`. A larger group runs alone."""
    capped = [RowGroup(group.indices, min(group.token_count, max_tokens)) for group in groups]
    count = max(1, math.ceil(sum(group.token_count for group in capped) / max_tokens))
    while max(partition.token_count for partition in balance_groups(capped, count)) > max_tokens:
        count += 1
    return count


def assign_to_ranks(groups: Sequence[RowGroup], rank_count: int) -> list[int]:
    """Return a row order whose equal slices, which verl sends to the ranks, have similar token counts.

    A group is split only if no rank has capacity for all its rows.
    """
    capacity = sum(len(group.indices) for group in groups) // rank_count
    assigned: list[list[int]] = [[] for _ in range(rank_count)]
    token_counts = [0] * rank_count
    for group in sorted(groups, key=lambda group: -group.token_count):
        remaining = group.indices
        while remaining:
            overflows = [max(0, len(indices) + len(remaining) - capacity) for indices in assigned]
            rank = min(range(rank_count), key=lambda rank: (overflows[rank], token_counts[rank]))
            free_slots = capacity - len(assigned[rank])
            assigned[rank] += remaining[:free_slots]
            token_counts[rank] += group.token_count
            remaining = remaining[free_slots:]
    # Mini-batches are consecutive rows, so restore the sampling order within each rank.
    sort_keys = {index: (min(group.indices), index) for group in groups for index in group.indices}
    return [index for indices in assigned for index in sorted(indices, key=sort_keys.__getitem__)]
