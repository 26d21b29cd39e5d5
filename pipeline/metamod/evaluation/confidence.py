"""Calibration measures of a policy's confidence, and a calibrated moderator's test results at each threshold."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean

from msgspec import UNSET

from metamod.evaluation.replay import Outcome
from metamod.evaluation.results import ResultRow
from metamod.moderator.base import PolicyContext, PolicySpec, Threshold
from metamod.moderator.calibration import Calibration
from metamod.moderator.policies import Policy

_BIN_COUNT = 10


def build_curve_specs(model: str, calibration: Calibration) -> list[PolicySpec]:
    """Return one policy per threshold of the validation curve, so that no threshold depends on the test debates."""
    return [
        PolicySpec(f"{model} at {point.threshold}", partial(_build_policy, model, point.threshold), "curve", (model,))
        for point in calibration.curve
    ]


def measure_curve(model: str, calibration: Calibration, outcomes: Mapping[str, Sequence[Outcome]]) -> list[ResultRow]:
    """Return one row per threshold whose policy is in `outcomes`."""
    return [
        {
            "threshold": point.threshold,
            "accuracy": fmean(outcome.correct for outcome in outcomes[spec.name]),
            "tokens": fmean(outcome.input_tokens + outcome.output_tokens for outcome in outcomes[spec.name]),
            "rounds": fmean(outcome.rounds for outcome in outcomes[spec.name]),
            **_compute_mean_cost(outcomes[spec.name]),
        }
        for point, spec in zip(calibration.curve, build_curve_specs(model, calibration), strict=True)
        if spec.name in outcomes
    ]


def compute_confidence_measures(outcomes: Sequence[Outcome], base_rate: float | None) -> ResultRow:
    """Return Brier scores of the confidence and of reference forecasts, all on the outcomes that have a confidence."""
    forecasts = [outcome for outcome in outcomes if outcome.confidence is not None]
    if not forecasts:
        return _measure_flags(outcomes)
    labels = [outcome.correct for outcome in forecasts]
    confidences = [float(outcome.confidence or 0) for outcome in forecasts]
    bins = defaultdict(list)
    for confidence, label in zip(confidences, labels, strict=True):
        bins[min(max(int(confidence * _BIN_COUNT), 0), _BIN_COUNT - 1)].append((confidence, label))
    row: ResultRow = {
        "with_confidence": len(forecasts),
        "brier": _compute_brier_score(confidences, labels),
        "brier_vote_share": _compute_brier_score([outcome.vote_share or 0 for outcome in forecasts], labels),
        "brier_best_constant": _compute_brier_score([fmean(labels)] * len(labels), labels),
        "reliability": [_summarize_bin(bins[index]) for index in sorted(bins)],
    }
    if base_rate is not None:
        row["brier_base_rate"] = _compute_brier_score([base_rate] * len(labels), labels)
    return row | _measure_flags(outcomes)


def _measure_flags(outcomes: Sequence[Outcome]) -> ResultRow:
    labels = [outcome.correct for outcome in outcomes if not outcome.unsure]
    if len(labels) == len(outcomes):
        return {}
    return {"unsure": 1 - len(labels) / len(outcomes), "accuracy_when_sure": fmean(labels) if labels else None}


def _compute_mean_cost(outcomes: Sequence[Outcome]) -> ResultRow:
    costs = [outcome.cost for outcome in outcomes if outcome.cost is not UNSET]
    return {"cost": fmean(costs)} if costs else {}


def _summarize_bin(forecasts: Sequence[tuple[float, bool]]) -> ResultRow:
    confidences, labels = zip(*forecasts, strict=True)
    return {"confidence": fmean(confidences), "accuracy": fmean(labels), "debates": len(forecasts)}


def _compute_brier_score(probabilities: Sequence[float], labels: Sequence[bool]) -> float:
    return fmean((probability - label) ** 2 for probability, label in zip(probabilities, labels, strict=True))


def _build_policy(model: str, threshold: float, context: PolicyContext) -> Policy:
    return partial(context.get_decision, model, threshold=Threshold(threshold))
