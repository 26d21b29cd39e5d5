"""`metamod certify`: replay a moderator on questions that fitted nothing, so that it accepts `target_accuracy`."""

from itertools import chain
from pathlib import Path
from typing import NamedTuple

from metamod import rollout
from metamod.commands.moderators import add_price
from metamod.errors import UserError
from metamod.evaluation.estimate import plan_decisions
from metamod.evaluation.guarantee_records import collect_guarantee_records, save_guarantee_records
from metamod.moderator.base import DecisionModel, PolicySpec
from metamod.moderator.fitted_cascades import FittedCascades
from metamod.moderator.guaranteed_policy import GuaranteedPolicy, build_answer_spec
from metamod.moderator.loading import load_trained_moderator
from metamod.moderator.saved_logistic import SavedLogistic
from metamod.moderator.scoring import ScoringModerator
from metamod.runtime.console import log_message
from metamod.settings import Settings
from metamod.utils.text import format_count


class _CertifiedPolicy(NamedTuple):
    answer_spec: PolicySpec
    models: dict[str, DecisionModel]  # those that it queries
    fitted_keys: set[str]
    cascades: FittedCascades


def run_certify(settings: Settings) -> Path:
    if not (settings.moderator.path and settings.data.train):
        raise UserError("certify needs a moderator and new labelled questions: set moderator.path and data.train")
    directory = Path(settings.moderator.path).expanduser().absolute()
    certify_moderator(settings, directory)
    return directory


def certify_moderator(settings: Settings, directory: Path) -> None:
    """Write the records of the moderator in `directory`, and report the guarantee if a target is set."""
    spec, models, fitted_keys, cascades = _load_certified_policy(settings, directory)
    recordings = rollout.collect_recordings(settings, "train")
    for _, panel in chain.from_iterable(recording.max_round_counts for recording in recordings):
        cascades.validate_panel(panel, settings.debate.is_cascade)
    if settings.dry_run:
        log_message(f"certify: would replay up to {format_count(sum(item.size for item in recordings), 'debate')}")
        plan_decisions(settings, models, models, recordings, ())
        return
    records = collect_guarantee_records(settings, spec, models, recordings, fitted_keys)
    save_guarantee_records(records, directory)
    if settings.moderator.threshold.target_accuracy is not None:
        log_message(
            GuaranteedPolicy.load(spec, directory, settings.moderator.threshold, settings.seed).format_statement()
        )


def _load_certified_policy(settings: Settings, directory: Path) -> _CertifiedPolicy:
    if settings.moderator.logistic_directory:
        logistic = SavedLogistic.load(directory)
        return _CertifiedPolicy(logistic.answer_spec, {}, set(logistic.metadata.fingerprints), logistic.cascades)
    model = add_price(load_trained_moderator("moderator", directory, settings.moderator), settings.cost)
    if not isinstance(model, ScoringModerator):
        raise UserError(
            "certify needs a confidence: use a moderator with train.calibrate=true, on vllm or transformers"
        )
    assert model.metadata is not None
    fitted_keys = set(model.metadata.fingerprints)
    return _CertifiedPolicy(build_answer_spec(model.name), {model.name: model}, fitted_keys, model.cascades)
