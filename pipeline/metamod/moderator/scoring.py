"""A calibrated moderator, which scores its candidate actions and so has a confidence."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from metamod.models.base import Model, ScoringModel
from metamod.moderator.action_scores import score_actions
from metamod.moderator.calibration import Calibration
from metamod.moderator.decision import ModelDecision, format_decision
from metamod.moderator.generative import GenerativeModerator
from metamod.moderator.panel_weights import PanelWeights
from metamod.records import Decision, State


@dataclass(frozen=True)
class ScoringModerator(GenerativeModerator):
    """With a model that cannot score replies, it generates its decision, which then has no confidence."""

    calibration: Calibration

    @cached_property
    def cache_key(self) -> dict[str, Any]:
        return self._build_cache_key(self.calibration)

    @property
    def distinguishes_members(self) -> bool:
        return bool(self.calibration.panel_weights and self.calibration.panel_weights.member_reliability)

    async def request_decision(self, model: Model, state: State) -> ModelDecision:
        if not isinstance(model, ScoringModel):
            return await super().request_decision(model, state)
        scores = await score_actions(
            model, self.prompt_builder, state, self.calibration.panel_weights or PanelWeights()
        )
        answer, confidence, stop_score = self.calibration.select_answer(scores)
        stop = answer is not None and stop_score >= self.calibration.threshold
        decision = Decision(stop, answer if stop else None, confidence)
        text = format_decision(decision, state.last)
        return ModelDecision(decision, text, scores.input_tokens, scores.output_tokens, stop_score, answer)
