import json

import pytest

from metamod.debate.cascade import convert_to_cascade
from metamod.evaluation.replay import Replay
from metamod.moderator.action_scores import ActionDistribution, ActionScores
from metamod.moderator.calibration import CalibrationStep
from metamod.moderator.prompt import PromptBuilder
from metamod.moderator.registry import PolicySet
from metamod.records import list_states
from support.debates import build_debate, write_debates
from support.moderators import save_metadata, stop_on_agreement
from support.panels import read_result_rows

CASCADE = "debate.protocol=cascade"


def replay_policy(name, rounds, order=()):
    (spec,) = PolicySet([name], 0).specs
    return Replay(convert_to_cascade(build_debate(rounds), order), 0).run_policy(spec, {})[0]


def test_cascade_has_one_state_per_opening_reply_and_per_later_round():
    states = list_states(convert_to_cascade(build_debate(["123", "444"])))
    assert [(state.step, state.t, state.pending_count, state.last, list(state.new_turns)) for state in states] == [
        (0, 0, 2, False, [0]),
        (1, 0, 1, False, [1]),
        (2, 0, 0, False, [2]),
        (3, 1, 0, True, [0, 1, 2]),
    ]
    assert [len(state.rounds[0]) for state in states] == [1, 2, 3, 3]


@pytest.mark.parametrize(
    ("policy", "rounds", "expected"),
    [
        ("vote@0", ["544", "555"], ("4", 1, 3)),
        ("vote", ["544", "555"], ("5", 2, 6)),
        ("consensus", ["445", "555", "444"], ("5", 2, 6)),
        ("agree1", [[None, "5", "4"]], ("5", 1, 2)),
        ("agree2", ["554", "444"], ("5", 1, 2)),
        ("agree2", ["545", "444"], ("5", 1, 3)),
        ("agree2", ["123", "444", "555"], ("4", 2, 6)),
        ("agree2", [[None, None, "4"]], ("4", 1, 3)),
        ("agree3@0", ["554", "444"], ("5", 1, 3)),
        ("agree1+vote", ["544"], ("5", 1, 1)),
        ("oracle", ["545", "555"], ("4", 1, 2)),
        ("single", ["544", "444"], ("5", 1, 1)),
    ],
)
def test_policy_pays_only_for_the_replies_before_its_stop(policy, rounds, expected):
    outcome = replay_policy(policy, rounds)
    assert (outcome.answer, outcome.rounds, outcome.turns) == expected
    assert (outcome.input_tokens, outcome.output_tokens) == (20 * outcome.turns, 10 * outcome.turns)


def test_reply_that_was_not_requested_does_not_cover_the_gold_answer():
    outcome = replay_policy("agree2", ["554"])
    assert (outcome.covered, outcome.covered_full) == (False, True)


@pytest.mark.parametrize(("order", "expected"), [([3, 2, 1], ("5", 2, 6)), ([3], ("4", 1, 1))])
def test_subset_of_members_ends_with_the_opening_round(order, expected):
    outcome = replay_policy("vote", ["124", "555"], order)
    assert (outcome.answer, outcome.rounds, outcome.turns) == expected


@pytest.mark.parametrize("view", ["history", "digest"])
def test_prompt_shows_the_replies_in_order_and_the_pending_count(view):
    states = list_states(convert_to_cascade(build_debate(["1234567"])))
    prompts = [PromptBuilder(view, 10_000, len).build_prompt(state) for state in states]
    assert "Answers in round 1: 1 | 2 | 3 | 4 | 5 | 6\n" in prompts[5]
    assert "1 of 7 not asked yet" in prompts[5]
    assert "I say 7" not in prompts[5]
    assert "The debate is over" in prompts[6]


def test_calibration_counts_the_tokens_per_step():
    scores = ActionScores({}, ActionDistribution(0, []), False, 4, 1)
    steps = CalibrationStep.from_debate(convert_to_cascade(build_debate(["12", "44"])), [scores] * 3, None)
    assert [step.cumulative_tokens for step in steps] == [35, 70, 135]


def test_cascade_reuses_the_rollout_of_a_debate(metamod, server, endpoint_job):
    directory = metamod("rollout", *endpoint_job).directory
    server.requests.clear()
    assert metamod("rollout", *endpoint_job, CASCADE).directory == directory
    rows = read_result_rows(metamod("eval", *endpoint_job, CASCADE, "eval.policies=[agree1,vote@0]").directory)
    assert (rows["agree1"]["turns"], rows["vote@0"]["turns"], server.requests) == (1, 3, [])


@pytest.mark.parametrize(("order", "expected_model"), [("[2,1]", "b"), ("[3,2]", "a")])
def test_single_agent_baseline_uses_the_first_member_of_the_order(metamod, server, order, expected_model):
    overrides = [*server.overrides(model="[a,b]"), "data.test=[sums]", "data.limit=2", CASCADE, f"debate.order={order}"]
    metamod("eval", *overrides, "eval.policies=[vote]")
    server.requests.clear()
    metamod("eval", *overrides, "eval.policies=[vote,direct]")
    assert [body["model"] for body in server.requests] == [expected_model] * 2


def test_decisions_of_the_two_protocols_are_cached_separately(metamod, server, tmp_path):
    server.reply = stop_on_agreement
    overrides = [
        f"data.test={write_debates(tmp_path / 'debates.jsonl', [build_debate(['544', '444'])])}",
        f"moderator.path={save_metadata(tmp_path / 'moderator')}",
        *server.overrides("moderator")[:2],
        "eval.policies=[moderator]",
    ]
    assert read_result_rows(metamod("eval", *overrides).directory)["moderator"]["turns"] == 6
    directory = metamod("eval", *overrides, CASCADE).directory
    outcome = json.loads((directory / "outcomes.jsonl").read_text())
    assert (outcome["answer"], outcome["turns"], len(server.requests)) == ("5", 1, 3)
    metamod("eval", *overrides, CASCADE, "eval.examples=1")
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([CASCADE, "debate.order=[1,4]"], "debate.order has member 4, but the panel has 3"),
        ([CASCADE, "debate.order=[1,1]"], "repeats a member"),
        ([CASCADE, "debate.order=[0]"], "debate.order"),
        (["debate.order=[2,1]"], "set debate.protocol=cascade"),
    ],
)
def test_invalid_order_is_rejected_before_any_request(metamod, server, endpoint_job, overrides, message):
    assert message in metamod("eval", *endpoint_job, "eval.policies=[agree2]", *overrides, code=1).err
    assert server.requests == []
