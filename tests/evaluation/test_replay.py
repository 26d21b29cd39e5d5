from itertools import permutations
from pathlib import Path

import pytest
from scipy import stats

from metamod.errors import UserError
from metamod.evaluation.replay import Replay
from metamod.moderator.base import DecisionCacheMiss
from metamod.moderator.decision import ModelDecision
from metamod.moderator.policies import decide_by_beta_rule
from metamod.moderator.registry import PolicySet
from metamod.records import Decision, State
from support.debates import build_debate

# Gold is 4. It is outvoted, then wins the vote, then is lost; over all rounds 5 is the most frequent answer.
DRIFTING = build_debate([["4", "5", "5"], ["4", "4", "5"], ["6", "6", "5"]])


def replay_policy(name, debate=DRIFTING, seed=0, **decisions):
    (spec,) = PolicySet([name], seed).specs
    return Replay(debate, seed).run_policy(spec, decisions)[0]


def build_model_decision(answer=None, valid=True):
    return ModelDecision(Decision(answer is not None, answer, valid=valid), "", 100, 5)


@pytest.mark.parametrize(
    ("name", "answer", "rounds", "turns"),
    [
        ("single", "4", 1, 1),
        ("vote@0", "5", 1, 3),
        ("vote@1", "4", 2, 6),
        ("vote", "6", 3, 9),
        ("vote@9", "6", 3, 9),
        ("vote_all", "5", 3, 9),
        ("consensus", "6", 3, 9),
        ("consensus@1", "4", 2, 6),
        ("oracle", "4", 1, 3),
        ("oracle_vote", "4", 2, 6),
        ("oracle+vote", "5", 1, 3),
    ],
)
def test_fixed_policy_outcomes(name, answer, rounds, turns):
    outcome = replay_policy(name)
    assert (outcome.answer, outcome.correct, outcome.rounds) == (answer, answer == "4", rounds)
    assert (outcome.input_tokens, outcome.output_tokens, outcome.moderator_tokens) == (20 * turns, 10 * turns, 0)


def test_outcome_counts_coverage_redundant_rounds_and_flips():
    late = build_debate([["5", "5", "6"], ["4", "4", "6"], ["4", "6", "6"]])
    early, full = replay_policy("vote@0", late), replay_policy("vote", late)
    assert (early.covered, early.covered_full, early.redundant_rounds, early.agrees_with_opening) == (0, 1, 0, 1)
    assert (full.covered, full.redundant_rounds, full.agrees_with_opening) == (1, 1, 0)
    assert (full.debater_wrong_to_right, full.debater_right_to_wrong, early.debater_wrong_to_right) == (2, 1, 0)


def test_missing_answers_never_win_or_agree():
    assert replay_policy("vote", build_debate([[None, None, "4"]])).answer == "4"
    assert replay_policy("consensus", build_debate([[None, None], ["4", None], ["4", "4"], ["5", "5"]])).rounds == 3
    unanswered = replay_policy("vote", build_debate([[None, None]]))
    assert (unanswered.answer, unanswered.correct, unanswered.fallback) == (None, False, False)


def test_vote_uses_the_graders_equivalence():
    assert replay_policy("vote", build_debate([["7", "1/2", "0.5"]], gold="0.5")).correct


def test_ties_break_by_seed_and_not_by_debater_index():
    assert len({replay_policy("vote", build_debate([order])).answer for order in permutations("456")}) == 1
    by_seed = [replay_policy("vote", build_debate([["4", "5"]]), seed).correct for seed in range(200)]
    by_question = [replay_policy("vote", build_debate([["4", "5"]], id=f"q{index}")).correct for index in range(200)]
    assert 80 < sum(by_seed) < 120
    assert 80 < sum(by_question) < 120


@pytest.mark.parametrize(("first", "second"), [(3, 0), (4, 0), (5, 1), (6, 1), (7, 2), (8, 2), (9, 4)])
def test_adaptive_stops_by_the_beta_rule(first, second):
    samples = build_debate([["4"]] * first + [["5"]] * second + [["6"]])
    decision = decide_by_beta_rule(State.from_debate(samples, first + second - 1), 0)
    assert decision.stop == (stats.beta.sf(0.5, first + 1, second + 1) >= 0.95)


def test_moderator_tokens_are_counted():
    outcome = replay_policy(
        "moderator", moderator={(0, False): build_model_decision(), (1, False): build_model_decision("4")}
    )
    assert (outcome.correct, outcome.rounds, outcome.consultations) == (True, 2, 2)
    assert (outcome.input_tokens, outcome.output_tokens, outcome.moderator_tokens) == (120 + 200, 60 + 10, 210)


def test_invalid_decisions_continue_and_then_fall_back_to_the_vote():
    outcome = replay_policy(
        "moderator",
        moderator={
            (0, False): build_model_decision(valid=False),
            (1, False): None,
            (2, True): build_model_decision(valid=False),
        },
    )
    assert (outcome.answer, outcome.invalid, outcome.fallback, outcome.too_long) == ("6", 2, True, 1)


def test_ablations_take_the_stop_from_one_policy_and_the_answer_from_another():
    decisions = {
        "moderator": {
            (0, False): build_model_decision(),
            (1, False): build_model_decision("7"),
            (0, True): build_model_decision("8"),
            (2, True): build_model_decision("9"),
        },
        "prompted": {(1, True): build_model_decision("10"), (2, True): build_model_decision("11")},
    }
    expected = {
        "moderator+vote": ("4", 2, 2),
        "moderator+judge": ("10", 2, 3),
        "vote+moderator": ("9", 3, 1),
        "moderator@0": ("8", 1, 1),
        "judge": ("11", 3, 1),
    }
    outcomes = {name: replay_policy(name, **decisions) for name in expected}
    assert {
        name: (outcome.answer, outcome.rounds, outcome.consultations) for name, outcome in outcomes.items()
    } == expected


def test_cache_miss_state_has_no_gold_and_no_later_round():
    with pytest.raises(DecisionCacheMiss) as raised:
        replay_policy("moderator", moderator={(0, False): build_model_decision()})
    assert (raised.value.state.question.gold, raised.value.state.rounds) == (None, DRIFTING.rounds[:2])


def test_names_expand_per_round_and_per_moderator():
    policy_set = PolicySet(["vote@0", "vote@each", "moderator+vote"], 0, ["moderator", "moderator2"])
    names = [spec.name for spec in policy_set.expand_specs(3)]
    assert names == ["vote@0", "vote@1", "vote", "moderator+vote", "moderator2+vote"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("concensus", "did you mean consensus"),
        ("vote@-1", "there is no policy"),
        ("vote+", "there is no policy"),
        ("vote+vote+vote", "there is no policy"),
        ("single@1", "one agent"),
        ("nowhere:policy", "No module named"),
        ("nowhere.py:policy", "cannot load"),
        ("math:policy", "has no function policy"),
    ],
)
def test_invalid_policy_name_is_rejected(name, message):
    with pytest.raises(UserError, match=message):
        PolicySet([name], 0)


def test_user_policy_is_validated_and_its_answer_normalized(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(
        "from metamod.records import Decision\n"
        "loose = lambda state: Decision(True, '$4.00')\n"
        "endless = lambda state: Decision(False)\n"
        "broken = lambda state: 'STOP'\n"
    )
    assert replay_policy(f"{file}:loose").correct
    assert replay_policy(f"{file}:endless").fallback
    with pytest.raises(UserError, match="return a Decision"):
        replay_policy(f"{file}:broken")


def test_documented_user_policy_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "evaluation.md").read_text()
    (tmp_path / "mine.py").write_text(page.partition("```python")[2].partition("```")[0])
    outcome = replay_policy(f"{tmp_path / 'mine.py'}:stop_on_repeat", build_debate([["5"], ["4"], ["4"], ["6"]]))
    assert (outcome.answer, outcome.rounds) == ("4", 3)
