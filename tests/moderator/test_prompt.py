import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from metamod.moderator.prompt import PromptBuilder, PromptTemplates, StateTooLongError
from metamod.records import State, Turn
from support.debates import build_debate

DEBATE = build_debate([["111", "222"], ["333", None], ["555", "666"]], gold="999")


def build_prompt(view, t, debate=DEBATE, budget=10_000):
    return PromptBuilder(view, budget, len).build_prompt(State.from_debate(debate, t))


def replace_replies(*texts):
    return replace(DEBATE, rounds=[DEBATE.rounds[0], [Turn(text, "333") for text in texts], DEBATE.rounds[2]])


@pytest.mark.parametrize("view", ["round", "history", "digest"])
def test_prompt_has_no_gold_and_no_later_round(view):
    text = build_prompt(view, 1)
    assert "333" in text
    assert not any(hidden in text for hidden in ("999", "555", "666"))
    assert ("111" in text) == ("1 left" in text) == (view != "round")


def test_final_round_prompt_requests_only_the_answer():
    assert build_prompt("history", 1).endswith(PromptTemplates().decide)
    assert build_prompt("history", 2).endswith(PromptTemplates().conclude)


def test_digest_view_has_last_lines_and_no_view_has_thinking():
    debate = replace_replies("<think>secret</think>opening\nconclusion", "other")
    assert "opening" in build_prompt("history", 1, debate)
    assert "secret" not in build_prompt("history", 1, debate)
    assert "conclusion" in build_prompt("digest", 1, debate)
    assert "opening" not in build_prompt("digest", 1, debate)


def test_debater_order_is_shuffled():
    texts = [build_prompt("round", 0, build_debate([["111", "222"]], id=f"q{n}")) for n in range(40)]
    assert 10 < sum(text.index("111") < text.index("222") for text in texts) < 30


@given(st.lists(st.integers(0, 5000), min_size=2, max_size=2), st.integers(450, 3000))
def test_only_replies_are_truncated_and_the_budget_is_used(lengths, budget):
    text = build_prompt("history", 1, replace_replies(*("x" * length for length in lengths)), budget)
    assert min(sum(lengths), 0.8 * budget) <= len(text) <= budget
    assert all(part in text for part in (DEBATE.text, "111", "222", "333", PromptTemplates().decide))


def test_question_is_never_truncated():
    with pytest.raises(StateTooLongError, match=r"raise moderator\.max_prompt_tokens"):
        build_prompt("digest", 0, replace(DEBATE, text="why " * 500), budget=1000)


def test_listed_answers_are_those_of_the_view():
    state = State.from_debate(build_debate([["1", "2"], ["2.0", None]]), 1)
    assert sorted(PromptBuilder("history", 1, len).list_answers(state)) == ["1", "2"]
    assert PromptBuilder("round", 1, len).list_answers(state) == ["2.0"]
