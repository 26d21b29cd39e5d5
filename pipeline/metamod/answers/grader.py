"""The interface behind each answer kind. `registry.py` maps the kinds to their graders."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Grader(ABC):
    """All that differs by answer kind. Callers handle reasoning, missing answers and lists of accepted answers."""

    answer_format: str  # what a prompt requests inside the answer tag
    _: KW_ONLY
    may_block: bool = False  # a comparison can take seconds, so an event loop runs it in a thread
    has_units: bool = False  # answers are quantities, which are converted to the unit of the gold answer
    is_verbatim: bool = False  # answers keep their spelling, even where they resemble a number or a date

    @abstractmethod
    def extract_answer(self, reply: str, choices: Sequence[str] | None) -> str | None:
        """Return the canonical answer of `reply`, or None if it states none or several."""

    @abstractmethod
    def normalize_gold(self, gold: str, choices: Sequence[str] | None) -> str | None:
        """Return the canonical form of `gold`, or None if it is not of this kind."""

    @abstractmethod
    def are_equivalent(self, first: str, second: str) -> bool:
        """Return whether two canonical answers count as one in a vote."""

    def is_correct(self, answer: str, gold: str, /) -> bool:
        return self.are_equivalent(answer, gold)
