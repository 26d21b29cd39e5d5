"""`target_accuracy` for a panel of judges: the labelled items select a threshold, which flags the verdicts on all."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from metamod.moderator.guarantee import GuaranteeRecord, UnprovenTargetError, require_question_count, select_guarantee
from metamod.records import Question
from metamod.settings.models import ThresholdSettings

_HINT = "label more of the items, where those on one article or prompt count as one question"


def require_labelled_questions(questions: Iterable[Question], settings: ThresholdSettings) -> None:
    """Reject a target that the labels cannot prove, before any request is sent."""
    if settings.target_accuracy is not None:
        require_question_count(len({question.cluster for question in questions if question.gold}), settings, _HINT)


def flag_verdicts(
    rows: Sequence[dict[str, Any]], scored_questions: Iterable[Question], settings: ThresholdSettings, policy_name: str
) -> str:
    """Add `unsure` to each of `rows`, and return the guarantee in words. If no threshold passes, all are flagged."""
    clusters = {(question.task, question.item.id): question.cluster for question in scored_questions if question.item}
    records = [
        GuaranteeRecord(cluster, ((row["confidence"], row["verdict"] == row["label"]),) if _is_usable(row) else ())
        for row in rows
        if (cluster := clusters.get((row["task"], row["id"])))
    ]
    try:
        guarantee = select_guarantee(records, settings, _HINT)
        threshold, description = guarantee.threshold, guarantee.format_statement(policy_name)
    except UnprovenTargetError as error:
        threshold, description = math.inf, f"Every verdict is flagged as unsure: {error}."
    for row in rows:
        row["unsure"] = not (_is_usable(row) and row["confidence"] >= threshold)
    return description


def _is_usable(row: dict[str, Any]) -> bool:
    """An inconsistent verdict has no confidence."""
    return row["verdict"] is not None and row["confidence"] is not None
