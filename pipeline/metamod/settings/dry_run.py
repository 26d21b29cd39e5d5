"""The state of a dry run: the stages that would run, their requests, and the hub downloads that failed."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from metamod.settings.cost import Price

UNRESOLVED = "unresolved-in-dry-run"  # replaces the revision or digest of a failed download
_CONTENT_ADDRESSED_STAGES = ("rollout", "train", "fit")  # later keys include a digest of what these stages write


class PlannedStage(NamedTuple):
    directory: Path
    is_name_final: bool

    @property
    def name(self) -> str:
        return self.directory.parent.name


class PlannedRequest(NamedTuple):
    model: str
    input_tokens: int
    output_tokens: int
    price: Price | None


type PlannedRequests = dict[Hashable, list[PlannedRequest]]  # work that stages or sweep jobs share has one key


@dataclass
class Preview:
    allows_missing_downloads: bool = False
    validates_resources: bool = False  # a stage that would run checks its packages and devices
    estimates_requests: bool = False  # False in a silent dry run, which skips the costly parts of the estimate
    requests: PlannedRequests = field(default_factory=dict)
    missing_models: list[str] = field(default_factory=list)
    missing_sources: list[str] = field(default_factory=list)
    stages: list[PlannedStage] = field(default_factory=list)

    def add_stage(self, directory: Path, key: object) -> PlannedStage:
        """Record a stage that would run. A rollout's key depends on no other stage."""
        has_pending_input = directory.parent.name != "rollout" and any(
            stage.name in _CONTENT_ADDRESSED_STAGES for stage in self.stages
        )
        self.stages.append(PlannedStage(directory, not has_pending_input and UNRESOLVED not in str(key)))
        return self.stages[-1]

    def is_provisional(self, directory: Path | None) -> bool:
        """Return whether the real run would name `directory` differently."""
        return any(stage.directory == directory and not stage.is_name_final for stage in self.stages)


_current_preview: ContextVar[Preview] = ContextVar("preview")


def get_preview() -> Preview:
    """Return the active preview, or an empty one that allows no missing download."""
    return _current_preview.get(Preview())


@contextmanager
def open_preview(
    *, allows_missing_downloads: bool, validates_resources: bool = False, estimates_requests: bool = False
) -> Iterator[Preview]:
    token = _current_preview.set(preview := Preview(allows_missing_downloads, validates_resources, estimates_requests))
    try:
        yield preview
    finally:
        _current_preview.reset(token)
