import asyncio
import math
import random

import msgspec
import pytest

from metamod.errors import UserError
from metamod.models import Completion
from metamod.models.base import ReplyScores
from metamod.moderator.action_scores import ActionDistribution, ActionScores
from metamod.moderator.answer_features import AnswerFeatures
from metamod.moderator.base import Threshold
from metamod.moderator.calibration import Calibration, CalibrationStep
from metamod.moderator.prompt import PromptBuilder
from metamod.moderator.scoring import ScoringModerator
from metamod.records import Decision, State
from metamod.settings.models import ThresholdSettings
from support.debates import build_debate


class GeneratingModel:
    name = "endpoint"

    async def generate(self, request):
        return Completion("STOP <answer>5</answer>", 1, 1)

    async def close(self):
        pass


class ScoringModel(GeneratingModel):
    async def score_replies(self, prompt, replies):
        probabilities = {"CONTINUE": 0.4, "STOP <answer>4</answer>": 0.35, "STOP <answer>5</answer>": 0.25}
        return ReplyScores([math.log(probabilities[reply]) for reply in replies], 100, 20)


LOGISTIC_WEIGHTS = (-2.0, 2.0, 2.0, 0.0, 0.0, 0.0)  # even odds for an answer that half give
HALF, MAJORITY, MINORITY = (AnswerFeatures(share, share, share, 0, 0) for share in (1 / 2, 2 / 3, 1 / 3))


def build_scores(preference, features=(HALF, HALF), stop_probability=0.9):
    return ActionScores(
        dict(zip("45", features, strict=True)),
        ActionDistribution(stop_probability, [preference, 1 - preference]),
        False,
        0,
        0,
    )


def sample_trajectory(rng):
    """In round 0, "4" is correct with probability `preference`. Round 1 costs 10 times more, and is always correct."""
    preference = rng.random()
    final_scores = ActionScores({"4": AnswerFeatures(1, 1, 1, 1, 0)}, ActionDistribution(1, [1]), True, 0, 0)
    return [
        CalibrationStep(build_scores(preference), ["4" if rng.random() < preference else "5"], 100),
        CalibrationStep(final_scores, ["4"], 1100),
    ]


@pytest.fixture(scope="module")
def calibration():
    rng = random.Random(0)
    fitted = Calibration.fit(LOGISTIC_WEIGHTS, [[sample_trajectory(rng)] for _ in range(2000)], price=1)
    return msgspec.json.decode(msgspec.json.encode(fitted), type=Calibration)


def request_decision(model, calibration, rounds=(["4", "5"], ["4", "5"])):
    moderator = ScoringModerator(None, PromptBuilder("digest", 9999, len), calibration)
    return asyncio.run(moderator.request_decision(model, State.from_debate(build_debate(rounds), 0)))


def test_confidence_matches_accuracy(calibration):
    for preference, answer in ((0.2, "5"), (0.6, "4"), (0.8, "4")):
        best = calibration.select_answer(build_scores(preference))
        assert (best.answer, best.confidence) == (answer, pytest.approx(max(preference, 1 - preference), abs=0.05))


@pytest.mark.parametrize(("is_informative", "answer"), [(True, "5"), (False, "4")])
def test_model_overrules_the_majority_only_if_validation_supports_it(is_informative, answer):
    rng, questions = random.Random(0), []
    for _ in range(200):
        is_majority_correct = rng.random() < 2 / 3
        prefers_majority = is_majority_correct if is_informative else rng.random() < 0.5
        last = build_scores(0.9 if prefers_majority else 0.1, (MAJORITY, MINORITY))._replace(last=True)
        questions.append([[CalibrationStep(last, ["4" if is_majority_correct else "5"], 100)]])
    assert (
        Calibration.fit(LOGISTIC_WEIGHTS, questions, price=0)
        .select_answer(build_scores(0.1, (MAJORITY, MINORITY)))
        .answer
        == answer
    )


def test_model_is_not_queried_for_a_single_action(calibration):
    unanimous = request_decision(ScoringModel(), calibration, [["4", "4"]])
    assert (unanimous.decision.answer, unanimous.input_tokens, unanimous.output_tokens) == ("4", 0, 0)
    without_answers = request_decision(ScoringModel(), calibration, [[None, None]] * 2)
    assert (without_answers.decision, without_answers.input_tokens) == (Decision(stop=False, confidence=0), 0)


def test_threshold_meets_token_budget(calibration):
    assert (calibration.curve[0].rounds, calibration.curve[-1].rounds) == (1, 2)
    point = calibration.select_by_budget(650)
    assert 500 < point.tokens <= 650
    assert point.accuracy == pytest.approx(0.9375, abs=0.02)
    with pytest.raises(UserError, match="below the 100"):
        calibration.select_by_budget(50)


def test_default_threshold_trades_accuracy_against_price():
    """Round 1 costs a thousand tokens, so at a price of 0.3 it pays where the confidence is below 0.7."""
    rng = random.Random(0)
    questions = [[sample_trajectory(rng)] for _ in range(2000)]
    assert Calibration.fit(LOGISTIC_WEIGHTS, questions, price=0.3).threshold == pytest.approx(0.7, abs=0.07)
    assert Calibration.fit(LOGISTIC_WEIGHTS, questions, price=0).base_rate == 1


def test_one_repeated_question_does_not_move_the_default_threshold():
    def build_trajectories(correct_answer):
        final_scores = ActionScores({"4": AnswerFeatures(1, 1, 1, 1, 0)}, ActionDistribution(1, [1]), True, 0, 0)
        return [
            [
                CalibrationStep(build_scores(0.5, (MAJORITY, MINORITY)), [correct_answer], 100),
                CalibrationStep(final_scores, ["4"], 1100),
            ]
        ] * 10

    fitted = Calibration.fit(LOGISTIC_WEIGHTS, [build_trajectories("5"), *[build_trajectories("4")] * 19], price=0.01)
    assert (fitted.curve[-1].accuracy, fitted.base_rate) == (1, 0.95)


def test_stop_actions_are_summed_and_the_threshold_applies_afterwards(calibration):
    model_decision = request_decision(ScoringModel(), calibration)
    assert (model_decision.decision.stop, model_decision.decision.answer) == (True, "4")
    assert model_decision.stop_score == model_decision.decision.confidence
    assert (
        Threshold.from_settings(ThresholdSettings(), calibration).compute_decision(model_decision)
        == model_decision.decision
    )
    assert not Threshold(min_stop_score=0.99).compute_decision(model_decision).stop
    assert (
        Threshold.from_settings(ThresholdSettings(min_confidence=0.9), calibration)
        .compute_decision(model_decision)
        .unsure
    )


def test_model_without_scores_gives_no_confidence(calibration):
    assert request_decision(GeneratingModel(), calibration).decision == Decision(stop=True, answer="5")
    with pytest.raises(UserError, match="needs probabilities"):
        Threshold.from_settings(ThresholdSettings(token_budget=500), calibration, can_score=False)
