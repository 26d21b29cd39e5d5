"""The gain of asking a cascade's next member, as a linear model for each number of pending members.

The gain depends on who is next, at what price, and on which task. Pooled weights are therefore followed by a
correction for each panel, and one for each of its tasks. An unseen panel or task gets no correction.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from metamod.moderator.names import normalize_model_name, normalize_task_name
from metamod.records import State

_POOLED_SCOPE = ""
_MIN_CORRECTION_SIZE = 100  # states


def list_scopes(state: State) -> tuple[str, ...]:
    """Return the keys of the weights that apply to `state`, from the most general to the most specific."""
    panel = f"panel {'+'.join(map(normalize_model_name, state.debaters))}"
    return _POOLED_SCOPE, panel, f"{panel} on {normalize_task_name(state.question.task)}"


def fit_ridge(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.linalg.solve(features.T @ features + np.eye(features.shape[1]), features.T @ targets)


class CascadeGain(Struct, frozen=True):
    weights: dict[str, tuple[float, ...]]  # by scope

    @classmethod
    def fit(cls, scopes: Sequence[Sequence[str]], features: np.ndarray, gains: np.ndarray) -> CascadeGain:
        """Fit each scope to the residuals of the more general ones. Each argument has a row for each state.

        A scope with the same rows as a more general one is added to that one. The weights for a panel's only task
        then also apply to a live question, which names no task.
        """
        rows_by_scope = defaultdict(list)
        for level in zip(*scopes, strict=True):
            for row, scope in enumerate(level):
                rows_by_scope[scope].append(row)
        weights: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(features.shape[1]))
        general_scopes: dict[tuple[int, ...], str] = {}
        residuals = gains.copy()
        for scope, rows in rows_by_scope.items():
            if scope == _POOLED_SCOPE or len(rows) >= _MIN_CORRECTION_SIZE:
                correction = fit_ridge(features[rows], residuals[rows])
                weights[general_scopes.setdefault(tuple(rows), scope)] += correction
                residuals[rows] -= features[rows] @ correction
        return cls({scope: tuple(scope_weights.tolist()) for scope, scope_weights in weights.items()})

    def predict_gain(self, scopes: Sequence[str], features: Sequence[float]) -> float:
        return float(sum(np.dot(self.weights[scope], features) for scope in scopes if scope in self.weights))
