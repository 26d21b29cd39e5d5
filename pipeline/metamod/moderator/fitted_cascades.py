"""The cascades that a policy was fitted or tested on. Its decision to continue holds only for their member order."""

from collections.abc import Sequence
from typing import NamedTuple

from metamod.errors import UserError
from metamod.moderator.names import normalize_model_name
from metamod.records import has_mixed_members


class FittedCascades(NamedTuple):
    policy_name: str
    panels: Sequence[tuple[str, ...]]  # empty if the policy was fitted on another protocol

    def infer_order(self, models: Sequence[str]) -> tuple[int, ...]:
        """Return the `debate.order` that selects the one fitted panel in `models`, or else an empty one."""
        orders = {order for panel in self.panels if (order := _find_order(panel, models))}
        is_listed_order = tuple(range(1, len(models) + 1)) in orders
        return orders.pop() if len(orders) == 1 and has_mixed_members(models) and not is_listed_order else ()

    def describe_mismatch(self, models: Sequence[str], is_cascade: bool) -> str | None:
        """Return a message for another protocol, or for a member of a fitted mixed panel at another position."""
        if self.panels and not is_cascade:
            return f"{self.policy_name} is for cascades: set debate.protocol=cascade"
        mixed_panels = list(filter(has_mixed_members, self.panels))
        fitted_positions = {position for panel in mixed_panels for position in _list_positions(panel)}
        fitted_names = {name for name, _, _ in fitted_positions}
        if any(name in fitted_names for name, _, _ in _list_positions(models) - fitted_positions):
            panels = " or ".join(", ".join(panel) for panel in mixed_panels)
            return (
                f"{self.policy_name} is for the cascade {panels}, not for {', '.join(models)}: "
                "select those members in that order (debate.order), or fit it on these"
            )
        return None

    def validate_panel(self, models: Sequence[str], is_cascade: bool) -> None:
        if message := self.describe_mismatch(models, is_cascade):
            raise UserError(message)


def _list_positions(models: Sequence[str]) -> set[tuple[str, int, int]]:
    """Return each member's name, index and panel size. The last two determine its `State.pending_count`."""
    return {(normalize_model_name(model), index, len(models)) for index, model in enumerate(models)}


def _find_order(panel: Sequence[str], models: Sequence[str]) -> tuple[int, ...]:
    """Return the number in `models` of each member of `panel`, or an empty order if one is missing."""
    unused_models, order = dict(enumerate(models, 1)), []
    for member in panel:
        name = normalize_model_name(member)
        numbers = [number for number, model in unused_models.items() if normalize_model_name(model) == name]
        if not numbers:
            return ()
        order.append(next((number for number in numbers if unused_models[number] == member), numbers[0]))
        del unused_models[order[-1]]
    return tuple(order)
