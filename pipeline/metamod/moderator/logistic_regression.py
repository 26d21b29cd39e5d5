"""Logistic regression on a few features. Weights are stored as plain floats, and the first is the intercept."""

import math
from collections.abc import Sequence
from typing import Any


def compute_logit(weights: Sequence[float], features: Sequence[float]) -> float:
    return weights[0] + sum(weight * feature for weight, feature in zip(weights[1:], features, strict=True))


def compute_sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


def predict_probability(weights: Sequence[float], features: Sequence[float]) -> float:
    return compute_sigmoid(compute_logit(weights, features))


def fit_logistic(
    examples: Sequence[tuple[Sequence[float], bool]], prior_weights: Sequence[float], penalty: float
) -> tuple[float, ...]:
    """Return the intercept and the weights for `examples`, which are pairs of features and a label."""
    import numpy as np

    features = np.array([[1.0, *features] for features, _ in examples]).reshape(-1, len(prior_weights))
    return minimize_log_loss(features, [label for _, label in examples], prior_weights, penalty)


def minimize_log_loss(
    features: Any,
    labels: Sequence[bool],
    prior_weights: Sequence[float],
    penalty: float,
    base_logits: Sequence[float] | float = 0.0,
) -> tuple[float, ...]:
    """Return the weights that minimize the log loss plus `penalty` / 2 times the squared distance to `prior_weights`.

    `features` is a dense or sparse matrix, and its product with the weights is added to `base_logits`. scikit-learn's
    `LogisticRegression` has no such term, shrinks only toward zero, and rejects `labels` that are all equal.
    """
    import numpy as np
    from scipy.optimize import minimize
    from scipy.special import expit

    targets, prior, base = (np.array(values, float) for values in (labels, prior_weights, base_logits))

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, offsets = base + features @ weights, weights - prior
        loss = np.logaddexp(0, logits).sum() - targets @ logits + penalty / 2 * offsets @ offsets
        return loss, features.T @ (expit(logits) - targets) + penalty * offsets

    return tuple(minimize(compute_loss, prior, jac=True, method="L-BFGS-B").x.tolist())
