"""The selection of a threshold for `target_accuracy`, and its failure rate in the benchmark's simulation."""

import re
import runpy
from pathlib import Path

import pytest

from metamod.moderator.guarantee import GuaranteeRecord, UnprovenTargetError, select_guarantee
from metamod.settings.models import ThresholdSettings

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "guarantee.py"))


def build_records(confidence, correct_count, error_count=0):
    labels = [True] * correct_count + [False] * error_count
    return [GuaranteeRecord(f"{confidence}/{index}", ((confidence, label),)) for index, label in enumerate(labels)]


def select_for_target(records, target=0.8, **settings):
    return select_guarantee(records, ThresholdSettings(target_accuracy=target, **settings), "add some")


def test_lowest_passing_threshold_is_selected_with_its_coverage():
    guarantee = select_for_target(build_records(0.9, 97, 3) + build_records(0.7, 45, 5) + build_records(0.4, 10, 40))
    assert (guarantee.threshold, guarantee.question_count, guarantee.coverage) == (0.41, 200, 0.75)
    assert guarantee.accuracy == pytest.approx(142 / 150)


def test_error_at_the_highest_confidence_does_not_end_the_sequence():
    assert select_for_target(build_records(1.0, 0, 1) + build_records(0.85, 99)).coverage == 1


def test_test_is_the_exact_binomial_one():
    # At the level 0.0252: P(Binomial(100, 0.8) >= 89) = 0.0126, and P(Binomial(100, 0.8) >= 88) = 0.0253.
    assert select_for_target(build_records(0.8, 89, 11)).coverage == 1
    with pytest.raises(UnprovenTargetError):
        select_for_target(build_records(0.8, 88, 12))
    assert select_for_target(build_records(0.8, 88, 12), failure_probability=0.1).coverage == 1


def test_minimum_question_count_is_stated_and_sufficient():
    with pytest.raises(UnprovenTargetError, match="at least 17 that fitted nothing, and has 16: add some"):
        select_for_target(build_records(0.9, 16))
    assert select_for_target(build_records(0.9, 17)).coverage == 1


def test_repeated_debates_count_as_one_question():
    with pytest.raises(UnprovenTargetError, match="and has 10"):
        select_for_target(build_records(0.9, 10) * 50)


def test_estimated_question_count_is_sufficient_at_the_observed_accuracy():
    with pytest.raises(UnprovenTargetError, match="20 questions are too few") as error:
        select_for_target(build_records(0.9, 18, 2))
    tens = -(-int(re.search(r"about (\d+)", str(error.value))[1]) // 10)
    assert 5 < tens < 10 and select_for_target(build_records(0.9, 9 * tens, tens)).coverage == 1


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (build_records(0.9, 70, 30), "the best gives 70.0%"),
        ([GuaranteeRecord(str(index), ()) for index in range(100)], "no answer has a usable confidence"),
    ],
)
def test_unreachable_target_names_the_cause(records, cause):
    with pytest.raises(UnprovenTargetError, match=cause):
        select_for_target(records)


def test_threshold_selects_the_first_step_that_reaches_it():
    records = [GuaranteeRecord(str(index), ((0.6, False), (0.9, True), (0.95, False))) for index in range(50)]
    assert select_for_target(records).threshold == 0.61


def test_min_confidence_bounds_the_tested_thresholds():
    guarantee = select_for_target(build_records(0.9, 50) + build_records(0.5, 50), min_confidence=0.655)
    assert (guarantee.threshold, guarantee.coverage) == (0.655, 0.5)


@pytest.mark.parametrize("scenario", BENCHMARK["SCENARIOS"])
def test_simulated_failure_rate_is_within_the_stated_probability(scenario):
    guaranteed, empirical = (BENCHMARK["simulate_trials"](rule, scenario, 300, 2, 60) for rule in BENCHMARK["RULES"])
    assert guaranteed[0] <= 0.05 < 0.25 < empirical[0]
    assert guaranteed[1] > 0.05 or scenario != "calibrated"  # flagging everything would also never fail
