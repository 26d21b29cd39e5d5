"""Simulations with known true values. Questions vary widely in difficulty, so debates on one question correlate."""

import numpy as np

from metamod.evaluation.metrics import compare_policies
from metamod.evaluation.statistics import estimate_difference, estimate_proportion

_ACCURACY_RATIO = 0.9  # of the second policy to the first, on every question


def simulate_interval_coverage(question_count, mean_debate_count, accuracy, trial_count):
    """Return the fractions of trials in which the intervals of an accuracy and of a difference contain the truth."""
    rng, covered_counts = np.random.default_rng(0), np.zeros(2)
    true_difference = (1 - _ACCURACY_RATIO) * accuracy
    for _ in range(trial_count):
        sizes, probabilities = _sample_questions(rng, question_count, mean_debate_count, accuracy)
        first, second = rng.binomial(sizes, probabilities), rng.binomial(sizes, _ACCURACY_RATIO * probabilities)
        proportion, difference = estimate_proportion(first, sizes), estimate_difference(first - second, sizes)
        covered_counts[0] += proportion.low <= accuracy <= proportion.high
        covered_counts[1] += difference.low <= true_difference <= difference.high
    return covered_counts / trial_count


def simulate_familywise_error_rate(question_count, mean_debate_count, policy_count, trial_count):
    """Return the fraction of trials with a significant verdict among equally accurate policies, one a candidate."""
    rng, error_count = np.random.default_rng(0), 0
    for _ in range(trial_count):
        sizes, probabilities = _sample_questions(rng, question_count, mean_debate_count, 0.55)
        counts = {str(index): (rng.binomial(sizes, probabilities), sizes) for index in range(policy_count)}
        common_fields = {"role": "baseline", "debates": sizes.sum(), "tokens": 0}
        rows = [
            common_fields | {"policy": name, "accuracy": successes.sum() / sizes.sum()}
            for name, (successes, _) in counts.items()
        ]
        rows[0]["role"] = "candidate"
        compare_policies(rows, counts)
        error_count += any(row["verdict"] in ("better", "worse") for row in rows)
    return error_count / trial_count


def _sample_questions(rng, question_count, mean_debate_count, accuracy):
    """Return each question's debate count and success probability. Two debates on a question correlate at 0.5."""
    return rng.integers(1, 2 * mean_debate_count, question_count), rng.beta(accuracy, 1 - accuracy, question_count)
