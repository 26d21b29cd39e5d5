"""The step that `eval`, `judge`, `ask` and `serve` share: resolving the decision models that their policies query."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from metamod.debate.sequential import CLOSING_INSTRUCTION, FINAL_JUDGE_PROMPT
from metamod.errors import UserError
from metamod.moderator.base import DecisionModel
from metamod.moderator.collabeval import FINAL_JUDGE, FinalJudge
from metamod.moderator.guaranteed_policy import GuaranteedPolicy, build_answer_spec
from metamod.moderator.loading import load_prompted_moderator, load_trained_moderator
from metamod.moderator.metadata import ModeratorMetadata
from metamod.moderator.registry import list_moderator_names
from metamod.rollout.variants import build_final_judge_settings
from metamod.runtime.stage_directory import Stage
from metamod.settings import Settings
from metamod.settings.cost import CostSettings
from metamod.settings.models import ModeratorSettings, ThresholdSettings


def resolve_decision_models(
    settings: Settings, model_names: Collection[str]
) -> tuple[dict[str, DecisionModel], list[Stage]]:
    """Return those of `model_names` that exist, and the training stage if one of them must be trained.

    Models that the settings name are resolved first, so that an error in one precedes any training.
    """
    needs_training = not settings.moderator.path and ("moderator" in model_names or "warm" in model_names)
    _validate_settings(settings, model_names, needs_training)
    models: list[DecisionModel] = [load_prompted_moderator(settings.moderator)] if "prompted" in model_names else []
    if not settings.moderator.logistic_directory or set(model_names) - {FINAL_JUDGE}:
        models += _load_moderators(settings.moderator, _find_model_directories(settings), model_names)
    training_stages = []
    if needs_training:
        from metamod.commands import train

        settings.cost.list_prices([settings.moderator.build_spec(settings.moderator.model)])  # fails before training
        training_stages.append(stage := train.train_moderator(settings))
        if stage.complete:
            models += _load_moderators(settings.moderator, _find_exported_models(stage.path), model_names)
    if FINAL_JUDGE in model_names:
        (spec,) = build_final_judge_settings(settings).debaters.list_specs()
        template = FINAL_JUDGE_PROMPT + (settings.judge.closing or CLOSING_INSTRUCTION)
        models.append(FinalJudge(spec, template, settings.seed))
    return {model.name: add_price(model, settings.cost) for model in models}, training_stages


def add_price(model: DecisionModel, settings: CostSettings) -> DecisionModel:
    """A trained moderator without an entry of its own has the price of its base model."""
    if settings.prices is None:
        return model
    base_names = [model.metadata.base] if model.metadata else []
    return replace(model, price=settings.get_price(model.spec.model, *base_names))


def require_reserved_questions(settings: Settings, model_names: Collection[str]) -> None:
    """Reject a target for a moderator that is trained on all of `data.train`, before it is trained."""
    has_target = settings.moderator.threshold.target_accuracy is not None
    if has_target and "moderator" in model_names and not settings.moderator.path and settings.data.reserved is None:
        raise UserError(
            "moderator.threshold.target_accuracy needs questions that fitted nothing: set data.reserved=0.2 to train "
            "without them, or run metamod certify on a trained moderator and set moderator.path"
        )


def load_guaranteed_policies(settings: Settings, models: Mapping[str, DecisionModel]) -> list[GuaranteedPolicy]:
    """Return the policy that `target_accuracy` selects for each trained moderator in `models`, if it is set."""
    threshold_settings, seed = settings.moderator.threshold, settings.seed
    if threshold_settings.target_accuracy is None:
        return []
    return [
        GuaranteedPolicy.load(build_answer_spec(name), Path(models[name].spec.model), threshold_settings, seed)
        for name in list_moderator_names(settings.eval)
        if name in models
    ]


def _validate_settings(settings: Settings, model_names: Collection[str], needs_training: bool) -> None:
    if needs_training and not settings.data.train:
        raise UserError(
            "eval.policies needs a trained moderator, and there is nothing to train on: "
            "set data.train or moderator.path, or eval.policies=[fixed]"
        )
    if needs_training and settings.moderator.threshold != ThresholdSettings() and not settings.train.calibrate:
        raise UserError("moderator.threshold needs a calibrated moderator: set train.calibrate=true")
    if settings.eval.moderators and "moderator" not in model_names:
        raise UserError("eval.moderators would not be queried: add moderator to eval.policies")


def _find_model_directories(settings: Settings) -> dict[str, Path]:
    """Return the directories of `moderator.path`, of the `warm` model beside it, and of `eval.moderators`."""
    paths = zip(list_moderator_names(settings.eval), (settings.moderator.path, *settings.eval.moderators), strict=True)
    directories = {name: Path(path).expanduser().absolute() for name, path in paths if path}
    if "moderator" not in directories:
        return directories
    ModeratorMetadata.load(directories["moderator"])  # validates moderator.path even if no policy queries it
    return _find_exported_models(directories["moderator"].parent) | directories


def _find_exported_models(stage_directory: Path) -> dict[str, Path]:
    """Return the models of a training stage. It has no `warm` if it skipped supervised fine-tuning."""
    return {name: stage_directory / name for name in ("warm", "moderator") if (stage_directory / name).is_dir()}


def _load_moderators(
    settings: ModeratorSettings, directories: dict[str, Path], model_names: Collection[str]
) -> list[DecisionModel]:
    return [
        load_trained_moderator(name, directory, settings, None if name == "warm" else settings.threshold)
        for name, directory in directories.items()
        if name in model_names
    ]
