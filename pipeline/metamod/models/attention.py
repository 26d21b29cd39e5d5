"""Attention for decoding a padded batch.

With a mask, transformers copies the whole cache for each query head that shares it, at every token. Treating those
heads as separate queries of one head needs no copy, and on CPU takes a tenth of the time.
"""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_IMPLEMENTATION_NAME = "folded"


def fold_heads(model: Any) -> None:
    if model.config._attn_implementation == "sdpa":
        model.set_attn_implementation(_IMPLEMENTATION_NAME)


def _compute_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    batch_size, head_count, query_length, head_size = query.shape
    if query_length > 1 or attention_mask is None or attention_mask.shape[1] > 1:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    folded_query = query.reshape(batch_size, key.shape[1], -1, head_size)
    output = scaled_dot_product_attention(folded_query, key, value, attention_mask, scale=options.get("scaling"))
    return output.reshape(batch_size, 1, head_count, -1), None


AttentionInterface.register(_IMPLEMENTATION_NAME, _compute_attention)
AttentionMaskInterface.register(_IMPLEMENTATION_NAME, sdpa_mask)
