"""The policy that `target_accuracy` selects: stop once the confidence reaches a threshold, or flag the last answer.

It is built from an answer spec: a policy that gives its best answer and that answer's confidence in every state.
"""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from metamod.errors import UserError
from metamod.moderator.base import PolicyContext, PolicySpec, Threshold
from metamod.moderator.fitted_cascades import FittedCascades
from metamod.moderator.guarantee import DebateShape, Guarantee, GuaranteeRecord, select_guarantee
from metamod.moderator.policies import Policy, apply_vote_fallback
from metamod.records import Decision, State, parse_backbone
from metamod.settings.models import ThresholdSettings
from metamod.utils.hashing import compute_digest

GUARANTEE_FILE_NAME = "guarantee.jsonl"  # a .json file would change the digest of the model in its directory


@dataclasses.dataclass(frozen=True)
class GuaranteedPolicy:
    spec: PolicySpec
    guarantee: Guarantee
    records: Sequence[GuaranteeRecord]

    @classmethod
    def from_records(
        cls,
        answer_spec: PolicySpec,
        records: Sequence[GuaranteeRecord],
        settings: ThresholdSettings,
        seed: int,
        hint: str,
    ) -> GuaranteedPolicy:
        guarantee = select_guarantee(records, settings, hint)
        return cls(build_confidence_spec(answer_spec, guarantee.threshold, seed), guarantee, records)

    @classmethod
    def load(
        cls, answer_spec: PolicySpec, directory: Path, settings: ThresholdSettings, seed: int, refit_hint: str = ""
    ) -> GuaranteedPolicy:
        """Select the threshold on the records in `directory`, which holds the moderator of `answer_spec`."""
        path = directory / GUARANTEE_FILE_NAME
        hint = (
            f"{refit_hint}run metamod certify moderator.path={directory} data.train=SOURCE with new labelled questions"
        )
        try:
            records = msgspec.json.Decoder(GuaranteeRecord).decode_lines(path.read_bytes())
        except FileNotFoundError:
            raise UserError(f"target_accuracy needs a test on questions that fitted nothing: {hint}") from None
        except msgspec.DecodeError as error:
            raise UserError(f"{path} is corrupt ({error}): {hint}") from None
        return cls.from_records(answer_spec, records, settings, seed, hint)

    @property
    def exclusion_keys(self) -> set[str]:
        return {key for record in self.records for key in record.exclusion_keys}

    @property
    def cascades(self) -> FittedCascades:
        panels = {
            parse_backbone(record.backbone, record.shape.debater_count)
            for record in self.records
            if record.shape and record.shape.is_cascade
        }
        return FittedCascades(f"the guarantee of {self.spec.name}", sorted(panels))

    def format_statement(self) -> str:
        statement = self.guarantee.format_statement(self.spec.name)
        return f"{statement} This holds for {self._describe_shapes()} like the tested ones."

    def describe_untested_backbones(self, backbones: Iterable[str]) -> list[str]:
        """Return a note for each untested one. It is no error, since an endpoint may rename a tested model."""
        tested_backbones = {record.backbone for record in self.records}
        return [
            f"The guarantee of {self.spec.name} does not cover {backbone}, unless that is the tested "
            f"{' or '.join(sorted(tested_backbones))} under other names: run metamod certify with this panel."
            for backbone in sorted(set(backbones) - tested_backbones)
        ]

    def describe_untested_shapes(self, shapes: Iterable[DebateShape]) -> list[str]:
        return sorted(
            f"The guarantee of {self.spec.name} does not cover {shape.format_description()}: run metamod certify "
            "with these settings."
            for shape in set(shapes) - self._shapes
        )

    def validate_shape(self, shape: DebateShape) -> None:
        if shape not in self._shapes:
            raise UserError(
                f"target_accuracy was tested on {self._describe_shapes()}, not on {shape.format_description()}: "
                "use the tested settings, or run metamod certify with these"
            )

    @cached_property
    def _shapes(self) -> set[DebateShape]:
        return {record.shape for record in self.records if record.shape}

    def _describe_shapes(self) -> str:
        return " or ".join(sorted(shape.format_description() for shape in self._shapes))


def build_answer_spec(model_name: str) -> PolicySpec:
    """Return the answer spec of the calibrated moderator `model_name`. It shares that moderator's cached decisions."""

    def build_policy(context: PolicyContext) -> Policy:
        return partial(context.get_decision, model_name, threshold=Threshold(-math.inf))

    return PolicySpec(model_name, build_policy, "candidate", (model_name,))


def build_confidence_spec(answer_spec: PolicySpec, threshold: float, seed: int) -> PolicySpec:
    """Return the policy that stops on the first answer of `answer_spec` whose confidence reaches `threshold`."""

    def build_policy(context: PolicyContext) -> Policy:
        return partial(_decide_by_confidence, answer_spec.build_policy(context), threshold, seed)

    version = compute_digest(answer_spec.version, threshold)
    return dataclasses.replace(answer_spec, build_policy=build_policy, version=version)


def _decide_by_confidence(select_answer: Policy, threshold: float, seed: int, state: State) -> Decision:
    decision = select_answer(state)
    if decision.answer is not None and decision.confidence is not None and decision.confidence >= threshold:
        return decision
    if state.last:
        return replace(apply_vote_fallback(decision, state, seed), unsure=True)
    return replace(decision, stop=False, answer=None)
