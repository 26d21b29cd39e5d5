"""The `eval` section: the policies to compare, and the debaters to test them on."""

from typing import Annotated, Any

from msgspec import Meta

from metamod.settings.models import Name
from metamod.settings.section import MediumCount, Section, SmallCount


class EvalSettings(Section, frozen=True):
    policies: Annotated[tuple[Name, ...], Meta(min_length=1)]
    backbones: tuple[Name | dict[str, Any], ...]
    n: tuple[SmallCount, ...]
    moderators: tuple[Name, ...]
    samples: MediumCount
    examples: Annotated[int, Meta(ge=0, le=100_000)]
