"""The terms of an answer's logit that depend on the panel. `logistic` and a moderator's calibration share them."""

from msgspec import Struct

from metamod.moderator.answer_features import Candidate
from metamod.moderator.member_reliability import MemberReliability


class PanelWeights(Struct, frozen=True):
    pending_weight: float = 0.0
    member_reliability: MemberReliability | None = None

    def compute_logit_correction(self, candidate: Candidate, task: str) -> float:
        correction = self.pending_weight * candidate.pending_share
        if self.member_reliability:
            correction += self.member_reliability.compute_logit_correction(task, candidate.members)
        return correction
