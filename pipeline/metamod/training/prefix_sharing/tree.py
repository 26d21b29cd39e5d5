"""A micro-batch as one prefix tree, so that the model computes each distinct prefix once.

The nodes form a single sequence without padding. Only attention depends on the tree's structure.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from typing import NamedTuple

import torch

from metamod.training.prefix_sharing.packing import TokenSequence

_BLOCK_LENGTH_RATIO = 1.15  # prompts whose lengths differ by a smaller factor are padded to one length for attention


class AttentionBlock(NamedTuple):
    """Prompts of similar length. Each has one row: its nodes, padding, its responses' nodes, padding."""

    nodes: torch.Tensor  # (rows, columns)
    positions: torch.Tensor  # (rows, columns)
    prompt_width: int
    response_mask: torch.Tensor  # (rows, columns - prompt_width, columns): what each response node attends to


class PrefixTree:
    """Not a dataclass or tuple, because FSDP would copy those at every layer."""

    def __init__(self, rows: Sequence[TokenSequence], device: torch.device) -> None:
        self._device = device
        self._nodes: dict[tuple[int, int], int] = {}  # (parent, token) -> node
        self._positions: list[int] = []
        prompt_nodes = {prompt: self._insert_tokens(-1, prompt) for prompt in dict.fromkeys(row.prompt for row in rows)}
        branches: dict[tuple[int, ...], list[list[int]]] = {prompt: [] for prompt in prompt_nodes}
        predicting_nodes: list[int] = []
        for prompt, response in rows:
            branch_node = prompt_nodes[prompt][-1]
            branch = self._insert_tokens(branch_node, response[:-1])  # the last token predicts nothing
            branches[prompt].append(branch)
            predicting_nodes += [branch_node, *branch][: len(response)]

        self.tokens = self._to_tensor([token for _, token in self._nodes])
        self.positions = self._to_tensor(self._positions)
        # `targets` concatenates the responses, and node `logit_nodes[logit_indices[i]]` predicts `targets[i]`.
        self.logit_nodes, self.logit_indices = self._to_tensor(predicting_nodes).unique(return_inverse=True)
        self.targets = self._to_tensor([token for row in rows for token in row.response])

        self.blocks: list[AttentionBlock] = []
        padded_nodes: list[int] = []
        prompts = sorted(prompt_nodes, key=len)
        for _, bucket in groupby(prompts, key=lambda prompt: int(math.log(len(prompt), _BLOCK_LENGTH_RATIO))):
            padded_nodes += self._add_block([(prompt_nodes[prompt], branches[prompt]) for prompt in bucket])
        offsets = {node: offset for offset, node in enumerate(padded_nodes)}
        # The index of each node in the flattened and concatenated outputs of the blocks.
        self.output_indices = self._to_tensor([offsets[node] for node in range(len(self._nodes))])

    def _to_tensor(self, values: list[int]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._device)

    def _insert_tokens(self, parent: int, tokens: Iterable[int]) -> list[int]:
        path = []
        for token in tokens:
            node = self._nodes.setdefault((parent, token), len(self._nodes))
            if node == len(self._positions):
                self._positions.append(self._positions[parent] + 1 if parent >= 0 else 0)
            path.append(node)
            parent = node
        return path

    def _add_block(self, rows: list[tuple[list[int], list[list[int]]]]) -> list[int]:
        """Add `rows` of (prompt nodes, branches). Return the block's nodes in row-major order, with -1 for padding."""
        nodes_by_row = [list(dict.fromkeys(chain(*branches))) for _, branches in rows]
        prompt_width, response_width = max(len(nodes) for nodes, _ in rows), max(1, *map(len, nodes_by_row))
        mask = torch.zeros(len(rows), response_width, prompt_width + response_width, dtype=torch.bool)
        padded_nodes: list[int] = []
        for row_mask, (prompt_nodes, branches), response_nodes in zip(mask, rows, nodes_by_row, strict=True):
            padded_nodes += prompt_nodes + [-1] * (prompt_width - len(prompt_nodes))
            padded_nodes += response_nodes + [-1] * (response_width - len(response_nodes))
            row_mask[:, : len(prompt_nodes)] = True
            columns = {node: column for column, node in enumerate(response_nodes)}
            for branch in set(map(tuple, branches)):
                path = torch.tensor([columns[node] for node in branch], dtype=torch.long)
                queries, keys = path[torch.tril_indices(len(path), len(path))]
                row_mask[queries, prompt_width + keys] = True
        nodes = self._to_tensor(padded_nodes).view(len(rows), -1).clamp(min=0)
        self.blocks.append(AttentionBlock(nodes, self.positions[nodes], prompt_width, mask.to(self._device)))
        return padded_nodes
