"""Sequential protocols with scripted evaluators: termination, turn order and prompts."""

import asyncio
import re
from collections import Counter

import pytest

from metamod.debate import DebateSession, build_protocol, generate_rounds
from metamod.debate.sequential import CLOSING_INSTRUCTION, FINAL_JUDGE_PROMPT, get_turn_order
from metamod.models import Completion, ContextLengthError
from metamod.moderator.collabeval import (
    FinalJudge,
    detect_collab_termination,
    detect_consensus_or_limit,
    truncate_at_termination,
)
from metamod.records import Item, Question, State
from metamod.settings import DebateSettings
from support.debates import build_debate
from support.panels import JUDGES, format_judgement

ITEM = Item(id="x", row=1, subject="s", scale=(1, 5))
QUESTION = Question(id="x", task="t", kind="score", text="Score it.\n\n<text>\nSome words.\n</text>", item=ITEM)
INSTRUCTION = CLOSING_INSTRUCTION.format(form="a whole number from 1 to 5")


class ScriptedJudge:
    def __init__(self, name, verdicts, log, max_length=10_000, padding=""):
        self.name, self.verdicts, self.log, self.max_length, self.padding = name, verdicts, log, max_length, padding

    async def generate(self, request):
        if len(request.prompt) > self.max_length:
            raise ContextLengthError("too long")
        t = sum(name == self.name for name, _ in self.log)
        self.log.append((self.name, request.prompt))
        reason = f"<think>secret</think>{self.name} {t}{self.padding}"
        verdict = self.verdicts[t]
        return Completion(reason if verdict == "-" else format_judgement(verdict, reason, f"0.{t + 5}"), 1, 1)


def run_panel(scripts, protocol="collab", seed=0, **judge_options):
    """Return the rounds, and every request in order. `scripts[index][t]` is a verdict."""
    log = []
    session = DebateSession(
        QUESTION, [ScriptedJudge(*pair, log, **judge_options) for pair in zip(JUDGES, scripts, strict=True)], seed
    )
    debate_protocol = build_protocol(DebateSettings(protocol, 3, len(scripts[0]), None, None))

    async def collect_rounds():
        return [rounds async for rounds in generate_rounds(debate_protocol, session, len(scripts[0]))][-1]

    return asyncio.run(collect_rounds()), log


def find_seed(*orders):
    return next(
        seed
        for seed in range(1000)
        if all(get_turn_order(QUESTION, seed, t, 3) == order for t, order in enumerate(orders, 1))
    )


@pytest.mark.parametrize(
    ("rounds", "ended", "round_count"),
    [
        (["444", "123", "123", "123"], "consensus", 1),
        (["443", "444", "123", "123"], "consensus", 2),
        (["443", "443", "444", "444"], "stalled", 2),
        (["443", "433", "433", "444"], "stalled", 3),
        (["443", "434", "344", "443"], "limit", 4),  # the counts are unchanged, but verdicts change
        (["443", "433", "443", "444"], "consensus", 4),  # agreement is checked before the limit
        (["443", "433", "443", "443"], "limit", 4),  # and the limit before a stall
        (["443"], "limit", 1),
        (["44-", "44-", "444"], "stalled", 2),  # an abstention agrees with nobody
        (["---", "---", "444"], "stalled", 2),
        (["44-", "443", "444"], "consensus", 3),  # a first verdict is a change
    ],
)
def test_debate_is_truncated_at_its_termination(rounds, ended, round_count):
    answers = [[None if verdict == "-" else verdict for verdict in verdicts] for verdicts in rounds]
    debate = truncate_at_termination(build_debate(answers, kind="score"), detect_collab_termination)
    assert (debate.ended, len(debate.rounds), debate.skipped_rounds) == (ended, round_count, len(rounds) - round_count)
    assert truncate_at_termination(debate, detect_collab_termination) == debate
    assert State.from_debate(debate, round_count - 1).last == (round_count == len(rounds))


def test_a_round_table_does_not_stall():
    debate = truncate_at_termination(build_debate([list("443")] * 3, kind="score"), detect_consensus_or_limit)
    assert (debate.ended, debate.skipped_rounds) == ("limit", 0)


def test_turn_order_is_shuffled_for_each_round_and_item():
    questions = [Question(id=str(n), task="t", kind="score", text=str(n)) for n in range(600)]
    orders = [[tuple(get_turn_order(question, 0, t, 3)) for t in (1, 2)] for question in questions]
    assert all(70 < count < 130 for count in Counter(first for first, _ in orders).values())
    assert len({tuple(pair) for pair in orders}) == 36


def test_each_prompt_quotes_the_opening_and_latest_turns():
    rounds, log = run_panel(["442", "333", "-44"], seed=find_seed([2, 0, 1], [1, 2, 0]))
    assert [name for name, _ in log] == ["ann", "bob", "cy", "cy", "ann", "bob", "bob", "cy", "ann"]
    assert [[turn.answer for turn in turns] for turns in rounds] == [["4", "3", None], ["4", "3", "4"], ["2", "3", "4"]]
    assert {prompt for _, prompt in log[:3]} == {f"{QUESTION.text}\n\n{INSTRUCTION}"}

    def parse_prompt(call):
        return re.fullmatch(
            rf"{re.escape(QUESTION.text)}\n\n(.*)\n\nYou are (Evaluator \d)\..*", log[call][1], re.S
        ).groups()

    opening = (
        "Opening judgements:\n\nEvaluator 1 (verdict 4, confidence 0.5):\nann 0\n\n"
        "Evaluator 2 (verdict 3, confidence 0.5):\nbob 0\n\nEvaluator 3 (no verdict):\ncy 0\n\n"
    )
    agreement = "Who agrees with whom now:\nVerdict 4: Evaluator 1, Evaluator 3\nVerdict 3: Evaluator 2"
    assert parse_prompt(3) == (
        opening + "Who agrees with whom now:\nVerdict 4: Evaluator 1\nVerdict 3: Evaluator 2\nNo verdict: Evaluator 3",
        "Evaluator 3",
    )
    assert parse_prompt(4) == (
        opening + "Latest judgements:\n\nEvaluator 3 (verdict 4, confidence 0.6):\ncy 1\n\n" + agreement,
        "Evaluator 1",
    )
    assert parse_prompt(7) == (
        opening + "Latest judgements:\n\nEvaluator 1 (verdict 4, confidence 0.6):\nann 1\n\n"
        "Evaluator 2 (verdict 3, confidence 0.7):\nbob 2\n\nEvaluator 3 (verdict 4, confidence 0.6):\ncy 1\n\n"
        + agreement,
        "Evaluator 3",
    )


def test_round_table_quotes_the_previous_evaluator_in_index_order():
    _, log = run_panel(["12", "34", "55"], "round_table")
    quoted = [(name, re.findall(r"^\w+ \d$", prompt, re.M)) for name, prompt in log[3:]]
    assert quoted == [("ann", ["ann 0", "cy 0"]), ("bob", ["bob 0", "ann 1"]), ("cy", ["cy 0", "bob 1"])]


def test_the_debate_panel_differs_only_in_its_instruction():
    collab_prompt, debate_prompt = (
        run_panel(["12", "34", "55"], protocol)[1][-1][1] for protocol in ("collab", "debate_panel")
    )
    assert collab_prompt.partition("You are")[0] == debate_prompt.partition("You are")[0]
    assert "working together" in collab_prompt and "rebut" in debate_prompt


def test_final_judge_reads_every_round_in_turn_order():
    seed = find_seed([2, 0, 1], [1, 2, 0])
    rounds, requests = run_panel(["442", "333", "-44"], seed=seed)
    log = []
    judge = FinalJudge(None, FINAL_JUDGE_PROMPT + CLOSING_INSTRUCTION, seed)
    result = asyncio.run(judge.request_decision(ScriptedJudge("chief", "5", log), State(QUESTION, rounds, 3)))
    assert (result.decision.answer, result.decision.confidence) == ("5", 0.5)
    assert re.findall(r"^\w+ \d$", log[0][1], re.M) == [
        f"{name} {call // 3}" for call, (name, _) in enumerate(requests)
    ]


def test_only_justifications_are_truncated_to_fit():
    _, log = run_panel(["12", "34", "55"], max_length=2000, padding=" and so on" * 100)
    last_prompt = log[-1][1]
    assert last_prompt.startswith(QUESTION.text) and "[…]" in last_prompt and last_prompt.count("(verdict ") == 5
    with pytest.raises(ContextLengthError):
        run_panel(["1", "2", "3"], max_length=50)
