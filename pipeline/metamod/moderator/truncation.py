"""Diagnosis of decisions that a model's `max_tokens` has truncated."""

import logging
import re

from msgspec.structs import replace

from metamod.answers import strip_reasoning
from metamod.errors import UserError
from metamod.moderator.decision import ModelDecision
from metamod.settings.models import ModelSettings

_EARLY_ABORT_COUNT = 32  # incomplete decisions after which a majority ends the command before the other requests
_OPEN_ANSWER = re.compile(r"(STOP\s*)?<answer>(?!.*</answer>)", re.DOTALL)
_logger = logging.getLogger(__name__)


def is_incomplete(model_decision: ModelDecision) -> bool:
    """Return whether more tokens could make `model_decision` valid: it ends in its thinking or inside a decision.

    A valid decision has no text around it, so any other truncated text is invalid at every `max_tokens`.
    """
    if not model_decision.truncated:
        return False
    text = strip_reasoning(model_decision.text).strip()
    is_prefix = any(start.startswith(text) for start in ("CONTINUE", "STOP <answer>", "<answer>"))
    return is_prefix or _OPEN_ANSWER.match(text) is not None


def describe_limit(spec: ModelSettings) -> str:
    hint = "raise it" if spec.thinking is False else f"raise it, or set {spec.section}.thinking=false"
    return f"{spec.section}.max_tokens={spec.max_tokens}: {hint}"


class TruncationMonitor:
    """Counts the truncated decisions of one model, and logs the first."""

    def __init__(self, name: str, spec: ModelSettings) -> None:
        self._name, self._spec = name, spec
        self._decision_count = self._incomplete_count = 0
        self._has_logged = False

    def record_decision(self, model_decision: ModelDecision | None) -> ModelDecision | None:
        """Return `model_decision`, with `truncated` inferred from its token count if it was stored without it."""
        if model_decision is None:
            return None
        if not model_decision.decision.valid and model_decision.output_tokens >= self._spec.max_tokens:
            model_decision = replace(model_decision, truncated=True)
        self._decision_count += 1
        self._incomplete_count += is_incomplete(model_decision)
        if model_decision.truncated and not self._has_logged:
            self._has_logged = True
            _logger.warning(f"a decision of {self._name} is invalid and was truncated at {describe_limit(self._spec)}")
        if self._incomplete_count >= _EARLY_ABORT_COUNT:
            self.validate_counts()
        return model_decision

    def validate_counts(self) -> None:
        """Raise `UserError` if most decisions are incomplete, since the result would be that of the vote."""
        if 2 * self._incomplete_count > self._decision_count:
            raise UserError(
                f"{self._incomplete_count:,} of {self._decision_count:,} decisions of {self._name} were truncated "
                f"before their answer at {describe_limit(self._spec)}"
            )
