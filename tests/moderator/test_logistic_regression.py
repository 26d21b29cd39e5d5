"""The logistic fit, checked against the posterior that scipy.stats defines."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from metamod.moderator.logistic_regression import fit_logistic, predict_probability


@pytest.mark.parametrize(("prior_weights", "intercept"), [([0, 0, 0], 0.5), ([0, 1, -2], 0.5), ([0, 1, 0], 100)])
def test_weights_maximize_the_posterior_under_a_gaussian_prior(prior_weights, intercept):
    rng, penalty = np.random.default_rng(0), 0.5
    features = rng.normal(size=(60, 2))
    labels = rng.random(60) < special.expit(intercept + features @ [1, -1])  # all true at an intercept of 100

    def compute_negative_log_posterior(weights):
        likelihood = stats.bernoulli.logpmf(labels, special.expit(weights[0] + features @ weights[1:]))
        return -likelihood.sum() - stats.norm.logpdf(weights, prior_weights, penalty**-0.5).sum()

    expected = optimize.minimize(compute_negative_log_posterior, prior_weights).x
    weights = fit_logistic(list(zip(features, labels, strict=True)), prior_weights, penalty)
    assert weights == pytest.approx(expected, abs=1e-3)


def test_fit_without_examples_returns_the_prior_weights():
    assert fit_logistic([], [0.5, -1], 1) == (0.5, -1)


@pytest.mark.parametrize("feature", [-1000, -2, 0, 3, 1000])
def test_probability_matches_expit(feature):
    assert predict_probability([0.5, 2], [feature]) == pytest.approx(special.expit(0.5 + 2 * feature))
