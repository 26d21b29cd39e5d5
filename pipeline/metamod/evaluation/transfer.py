"""Whether a policy was trained on a cell's task and backbone. None means that the names do not determine it."""

from collections.abc import Sequence

from metamod.moderator.metadata import ModeratorMetadata
from metamod.moderator.names import normalize_model_name, normalize_task_name
from metamod.records import UNKNOWN_NAME

_GENERIC_TASKS = {"", UNKNOWN_NAME, "data", "dataset", "debates", "items", "problems", "questions"}


def has_seen_task(moderators: Sequence[ModeratorMetadata], task: str, *, is_declared: bool) -> bool | None:
    """Treat `quiz_train` and `quiz_test` as one task. A name that was derived from a file name never gives False."""
    name = normalize_task_name(task)
    trained_names = {normalize_task_name(trained_task) for moderator in moderators for trained_task in moderator.tasks}
    if name in trained_names:
        return True
    if not is_declared or any(moderator.undeclared_tasks for moderator in moderators):
        return None
    return False if _GENERIC_TASKS.isdisjoint({name, *trained_names}) else None


def has_seen_backbone(moderators: Sequence[ModeratorMetadata], backbone: str) -> bool | None:
    """Return False only if `backbone` has a model that no training panel had, at any revision or path."""
    trained_backbones = {name for moderator in moderators for name in moderator.backbones}
    models, trained_models = _parse_models(backbone), _parse_models("+".join(trained_backbones))
    if UNKNOWN_NAME in models:
        return None
    # Compare sets, as a stored moderator may list its backbones sorted and without repeats.
    if any(set(backbone.split("+")) == set(name.split("+")) for name in trained_backbones):
        return True
    return None if UNKNOWN_NAME in trained_models or models <= trained_models else False


def _parse_models(backbone: str) -> set[str]:
    return set(map(normalize_model_name, backbone.split("+")))
