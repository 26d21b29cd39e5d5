"""A prefix tree against each architecture's own forward pass, row by row."""

import random

import pytest

from metamod.training.prefix_sharing.packing import TokenSequence, group_by_prompt

pytestmark = pytest.mark.slow

TINY_CONFIG = {
    "vocab_size": 40,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.2,
}
MIXED_WINDOW_CONFIG = {
    "sliding_window": 6,
    "use_sliding_window": True,
    "layer_types": ["sliding_attention", "full_attention"],
}
MOE_CONFIG = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
ARCHITECTURES = {
    "gemma": {},
    "gemma3_text": MIXED_WINDOW_CONFIG,
    "granite": {"attention_multiplier": 0.2},
    "llama": {},
    "mistral": {"sliding_window": 6},
    "olmo2": {},
    "phi3": {"sliding_window": 6},
    "qwen2": MIXED_WINDOW_CONFIG,
    "qwen3": MIXED_WINDOW_CONFIG,
    "qwen3_moe": MOE_CONFIG | {"sliding_window": 6, "use_sliding_window": True},
    "smollm3": MIXED_WINDOW_CONFIG,
}


def build_edge_case_rows():
    """Return prompts shorter and longer than the window, some in one block, and one that extends into a response."""
    rng = random.Random(0)

    def sample_tokens(count):
        return tuple(rng.randrange(3, 40) for _ in range(count))

    rows = []
    for length in (1, 4, 21, 29, 30, 31):
        prompt, response = (7, *sample_tokens(length - 1)), sample_tokens(9)
        rows += [
            TokenSequence(prompt, response),
            TokenSequence(prompt, response[:3]),
            TokenSequence(prompt, response[:2] + sample_tokens(length % 7)),
            TokenSequence(prompt, response),
        ]
    rows += [
        TokenSequence(prompt + response[:2], response[2:5]),
        TokenSequence(sample_tokens(12), sample_tokens(1)),
        TokenSequence(sample_tokens(12), ()),
    ]
    rng.shuffle(rows)
    return rows


def test_every_supported_model_type_is_tested():
    from metamod.training.prefix_sharing.attention import SUPPORTED_MODEL_TYPES

    assert set(ARCHITECTURES) == SUPPORTED_MODEL_TYPES


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_tree_matches_per_row_log_probabilities_and_gradients(model_type):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from metamod.training.prefix_sharing import attention
    from metamod.training.prefix_sharing.tree import PrefixTree

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(model_type, **TINY_CONFIG, **ARCHITECTURES[model_type])
    )
    rows = build_edge_case_rows()
    row_log_probs = []
    for prompt, response in rows:
        logits = model(torch.tensor([prompt + response])).logits[0, len(prompt) - 1 : -1]
        row_log_probs.append(logits.log_softmax(-1)[range(len(response)), list(response)])
    expected = torch.cat(row_log_probs)

    model.set_attn_implementation(attention.IMPLEMENTATION_NAME)
    tree = PrefixTree(rows, torch.device("cpu"))
    output = model(tree.tokens[None], position_ids=tree.positions[None], logits_to_keep=tree.logit_nodes, tree=tree)
    actual = output.logits[0].log_softmax(-1)[tree.logit_indices, tree.targets]

    weights = torch.randn_like(expected) / len(expected)
    gradients = [torch.autograd.grad(values @ weights, list(model.parameters())) for values in (actual, expected)]
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=0)
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_tree_has_one_node_per_distinct_prefix():
    import torch

    from metamod.training.prefix_sharing.tree import PrefixTree

    rows = [
        TokenSequence((1, 2, 3), (4, 5, 6)),
        TokenSequence((1, 2, 3), (4, 5, 6)),
        TokenSequence((1, 2, 3), (4, 7, 6)),
        TokenSequence((1, 2, 9), (4, 5)),
    ]
    tree = PrefixTree(rows, torch.device("cpu"))
    assert tree.tokens.tolist() == [1, 2, 3, 9, 4, 5, 7, 4]
    assert tree.positions.tolist() == [0, 1, 2, 2, 3, 4, 4, 3]
    assert tree.logit_nodes.tolist() == [2, 3, 4, 5, 6, 7]
    assert [group.token_count for group in group_by_prompt(rows, range(4))] == [6, 4]
