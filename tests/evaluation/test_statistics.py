"""Intervals and tests, checked against scipy.stats and in seeded simulations."""

import numpy as np
import pytest
from scipy import stats

from metamod.evaluation.statistics import (
    apply_holm_correction,
    compute_sign_flip_p_value,
    estimate_difference,
    estimate_proportion,
)
from support.simulation import simulate_familywise_error_rate, simulate_interval_coverage


def compute_ratio(sums, sizes, axis=-1):
    return sums.sum(axis) / sizes.sum(axis)


def compute_bootstrap_interval(sums, sizes):
    return stats.bootstrap((sums, sizes), compute_ratio, paired=True, n_resamples=4000, rng=0).confidence_interval


@pytest.mark.parametrize(("correct_count", "size"), [(0, 1), (1, 1), (0, 20), (20, 20), (250, 500), (3, 1000)])
def test_interval_equals_wilson_with_one_debate_per_question(correct_count, size):
    successes = (np.arange(size) < correct_count).astype(int)
    value, *interval = estimate_proportion(successes, np.ones_like(successes))
    assert value == correct_count / size
    assert interval == pytest.approx(stats.binomtest(correct_count, size).proportion_ci(method="wilson"), abs=1e-12)


@pytest.mark.parametrize("successes", [[1, 0, 1, 1], [0, 0, 0], [1, 1], [1]])
def test_duplicate_debates_change_no_interval_or_p_value(successes):
    successes, sizes = np.array(successes), np.ones(len(successes), int)
    assert estimate_proportion(50 * successes, 50 * sizes) == pytest.approx(estimate_proportion(successes, sizes))
    assert estimate_difference(50 * successes, 50 * sizes) == pytest.approx(estimate_difference(successes, sizes))
    assert compute_sign_flip_p_value(50 * successes) == pytest.approx(compute_sign_flip_p_value(successes))


def test_intervals_match_a_bootstrap_over_questions():
    rng = np.random.default_rng(0)
    sizes, probabilities = rng.integers(1, 8, 400), rng.beta(0.6, 0.4, 400)
    first, second = rng.binomial(sizes, probabilities), rng.binomial(sizes, probabilities**1.3)
    for estimate, sums in ((estimate_proportion, first), (estimate_difference, first - second)):
        assert estimate(sums, sizes)[1:] == pytest.approx(compute_bootstrap_interval(sums, sizes), abs=0.003)


@pytest.mark.parametrize("question_count", [1, 2, 100])
def test_interval_of_identical_policies_has_nonzero_width(question_count):
    differences = np.zeros(question_count, int)
    value, low, high = estimate_difference(differences, np.ones(question_count, int))
    assert -1 <= low < value == 0 < high <= 1
    assert compute_sign_flip_p_value(differences) == 1


@pytest.mark.parametrize(("win_count", "loss_count"), [(1, 0), (6, 0), (3, 12), (5, 5), (5200, 5000)])
def test_p_value_equals_mcnemar_with_one_debate_per_question(win_count, loss_count):
    differences = np.array([1] * win_count + [-1] * loss_count + [0] * 7)
    expected = stats.binomtest(win_count, win_count + loss_count).pvalue
    assert compute_sign_flip_p_value(differences) == pytest.approx(expected)


def test_p_value_equals_the_permutation_test_over_questions():
    differences = np.array([3, -1, 2, 5, 0, 1, -2, 4, 1, 1])
    expected = stats.permutation_test((differences,), np.sum, permutation_type="samples").pvalue
    assert compute_sign_flip_p_value(differences) == pytest.approx(expected)


def test_holm_correction_uses_the_family_size():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.6], 4) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert apply_holm_correction([0.2, 0.001], 10) == pytest.approx([1, 0.01])
    assert apply_holm_correction([], 0) == []


@pytest.mark.parametrize(("question_count", "debate_count", "accuracy"), [(20, 1, 0.5), (20, 5, 0.9), (100, 5, 0.55)])
def test_intervals_have_their_nominal_coverage(question_count, debate_count, accuracy):
    accuracy_coverage, difference_coverage = simulate_interval_coverage(question_count, debate_count, accuracy, 1000)
    assert 0.93 <= accuracy_coverage <= 0.98
    assert 0.93 <= difference_coverage <= 0.99


def test_familywise_error_rate_holds_although_the_best_baseline_is_selected_post_hoc():
    assert simulate_familywise_error_rate(60, mean_debate_count=3, policy_count=6, trial_count=200) <= 0.05
