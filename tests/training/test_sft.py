import random
from collections import Counter

import pytest

from metamod.training.sft import sample_targets


def test_targets_are_uniform_over_actions_and_answers():
    rng = random.Random(0)
    counts = Counter(text for _ in range(500) for text in sample_targets(["4", "5"], False, rng))
    assert counts.keys() == {"CONTINUE", "STOP <answer>4</answer>", "STOP <answer>5</answer>"}
    assert counts["CONTINUE"] == counts.total() / 2
    assert counts["STOP <answer>4</answer>"] == pytest.approx(counts.total() / 4, rel=0.1)
    assert set(sample_targets(["4"], True, rng)) == {"<answer>4</answer>"}
