"""Attention over a prefix tree, as a transformers attention function.

One mask over the tree would be quadratic in the micro-batch size and exclude the flash kernel. Here prompts use
causal attention, and only the few response tokens need a mask.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from metamod.training.prefix_sharing.tree import AttentionBlock, PrefixTree

IMPLEMENTATION_NAME = "prefix_tree"

# These architectures mix tokens only in attention, and pass their sliding window to the attention function.
# Each is tested against its own forward pass. Other architectures use verl's forward pass.
SUPPORTED_MODEL_TYPES = frozenset(
    {"gemma", "gemma3_text", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3"}
)

# cuDNN is excluded because it builds a plan for every new shape, and nearly every shape here is new.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def compute_tree_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree: PrefixTree,
    scaling: float,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    node_states = [states[0].transpose(0, 1) for states in (query, key, value)]
    outputs = []
    for block in tree.blocks:
        q, k, v = (
            states.index_select(0, block.nodes.flatten()).unflatten(0, block.nodes.shape).transpose(1, 2)
            for states in node_states
        )
        with sdpa_kernel(_KERNELS):
            output = _attend_block(block, q, k, v, sliding_window, scale=scaling, dropout_p=dropout)
        outputs.append(output.flatten(0, 1))
    return torch.cat(outputs).index_select(0, tree.output_indices)[None], None


def _attend_block(block: AttentionBlock, q: Tensor, k: Tensor, v: Tensor, window: int | None, **options: Any) -> Tensor:
    width, response_mask = block.prompt_width, block.response_mask
    prompt_q, prompt_k, prompt_v = (states[:, :, :width] for states in (q, k, v))
    if window is None or width <= window:
        # With `enable_gqa` instead, float32 on a GPU would fall back to the kernel with quadratic memory.
        keys, values = (states.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for states in (prompt_k, prompt_v))
        prompt_output = scaled_dot_product_attention(prompt_q, keys, values, is_causal=True, **options)
    else:
        band_mask = torch.ones(1, width, width, dtype=torch.bool, device=q.device).tril().triu(1 - window)
        prompt_output = _attend_with_mask(prompt_q, prompt_k, prompt_v, band_mask, **options)
    if window is not None:
        response_mask = response_mask & (block.positions[:, width:, None] - block.positions[:, None] < window)
    response_output = _attend_with_mask(q[:, :, width:], k, v, response_mask, **options)
    return torch.cat([prompt_output.transpose(1, 2), response_output.transpose(1, 2)], dim=1)


def _attend_with_mask(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, **options: Any) -> Tensor:
    # The GPU kernel for masks lacks grouped-query attention, so heads that share keys are stacked as extra queries.
    row_count, head_count, length, _ = q.shape
    stacked_q = q.reshape(row_count, k.shape[1], -1, q.shape[-1])
    stacked_mask = mask.repeat(1, head_count // k.shape[1], 1)[:, None]
    output = scaled_dot_product_attention(stacked_q, k, v, attn_mask=stacked_mask, **options)
    return output.reshape(row_count, head_count, length, -1)


AttentionInterface.register(IMPLEMENTATION_NAME, compute_tree_attention)
