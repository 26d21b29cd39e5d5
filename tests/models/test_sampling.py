"""Sampling one token from its logits."""

import random
from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.slow

SAMPLE_COUNT = 4000


def sample_tokens(logits, top_p=1.0, temperature=1.0):
    import torch

    from metamod.models.decoding import _sample_tokens

    rngs = [random.Random(seed) for seed in range(SAMPLE_COUNT)]
    return _sample_tokens(logits.expand(SAMPLE_COUNT, -1), rngs, torch.full((SAMPLE_COUNT,), temperature), top_p)


@pytest.mark.parametrize(("top_p", "expected"), [(1.0, [100, 600, 300]), (0.8, [0, 667, 333])])
def test_samples_follow_the_distribution(top_p, expected):
    import torch

    from metamod.models.decoding import _sample_tokens

    logits = 0.5 * torch.tensor([0.1, 0.6, 0.3]).log().expand(1000, 3)
    uniform_rngs = [SimpleNamespace(random=lambda index=index: (index + 0.5) / 1000) for index in range(1000)]
    tokens = _sample_tokens(logits, uniform_rngs, torch.full((1000,), 0.5), top_p)
    assert tokens.bincount(minlength=3).tolist() == expected


def test_rare_tokens_are_sampled_at_their_probability():
    import torch

    probabilities = torch.tensor([1e-4] * 1000 + [0.4, 0.2] + [3e-4] * 1000)
    groups = torch.bucketize(sample_tokens(0.5 * probabilities.log(), temperature=0.5), torch.tensor([999, 1000, 1001]))
    assert (groups.bincount() / SAMPLE_COUNT).tolist() == pytest.approx([0.1, 0.4, 0.2, 0.3], abs=0.025)
    nucleus = sample_tokens(probabilities.log(), top_p=0.5)
    assert set(nucleus.tolist()) == {1000, 1001}
    assert (nucleus == 1000).sum() / SAMPLE_COUNT == pytest.approx(2 / 3, abs=0.025)


def test_rounding_errors_almost_never_change_a_sample():
    import torch

    generator = torch.Generator().manual_seed(0)
    logits = torch.cat([torch.tensor([8.0, 8.0]), torch.randn(5000, generator=generator)])
    rounded = logits + 1e-5 * torch.randn(len(logits), generator=generator)
    assert (sample_tokens(logits) != sample_tokens(rounded)).sum() <= 1
