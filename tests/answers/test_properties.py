from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metamod.answers import GRADERS, are_equivalent, extract_answer, grade, group_answers, read_gold
from metamod.answers.arithmetic import evaluate_latex

KINDS = list(GRADERS)
CHOICES = ("Paris", "B", "3.5", "A and B")
FRAGMENTS = [
    *("<answer>", "</answer>", "<think>", "</think>", r"\boxed{", "The answer is ", "Score: ", "Agent 2 said ", "####"),
    *(r"\frac", r"\sqrt", r"\text{", r"\pi", r"\%", r"\(", r"\)", r"\approx", "**", " or ", " and ", "not ", " cm"),
    *("negative ", " dozen", " hours ", " or more", " north", " p.m.", " squared", "万", ">", "Antwort: ", " oder "),
    *("yes", "No", "Paris", "000", "12", "3.5", "two", "İ", "²", "٣", "…", "\u2028"),
    *'{}()$\\\n ,.-+/=^%"ABx01',
]
replies = st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join) | st.text(max_size=30)
fractions = st.fractions(-1000, 1000, max_denominator=50)


def build_spelling_strategy(value: Fraction):
    p, q = value.numerator, value.denominator
    return st.sampled_from([f"{p}/{q}", rf"\frac{{{p}}}{{{q}}}", rf"$\dfrac{{{2 * p}}}{{{2 * q}}}$", f"x = {p}/{q}"])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=150)
@given(reply=replies)
def test_canonical_answer_round_trips(kind, reply):
    answer = extract_answer(reply, kind, CHOICES)
    if answer is not None:
        assert answer and "\n" not in answer
        assert extract_answer(answer, kind, CHOICES) == answer
        assert extract_answer(f"<answer>{answer}</answer>", kind, CHOICES) == answer
        assert read_gold(answer, kind, CHOICES) == answer


@given(kind=st.sampled_from(KINDS), reasoning=replies, reply=replies.filter(lambda text: "think>" not in text))
def test_reasoning_block_does_not_change_the_answer(kind, reasoning, reply):
    assert extract_answer(f"<think>{reasoning}</think>{reply}", kind, CHOICES) == extract_answer(reply, kind, CHOICES)


@given(prose=replies.filter(lambda text: "think>" not in text), number=st.integers(-(10**12), 10**12))
def test_final_tag_overrides_earlier_text(prose, number):
    assert extract_answer(f"{prose}.\n\nSo: <answer>{number:,}</answer>", "number") == str(number)


@given(data=st.data(), kind=st.sampled_from(["number", "math"]), x=fractions, y=fractions)
def test_spellings_are_graded_by_value(data, kind, x, y):
    reply = f"<answer>{data.draw(build_spelling_strategy(x))}</answer>"
    assert grade(reply, data.draw(build_spelling_strategy(x)), kind)
    assert grade(reply, data.draw(build_spelling_strategy(y)), kind) == (x == y)


@given(values=st.lists(st.none() | st.fractions(0, 2, max_denominator=3), max_size=8), data=st.data())
def test_groups_are_the_classes_of_the_equivalence(values, data):
    answers = [
        None if value is None else read_gold(data.draw(build_spelling_strategy(value)), "math") for value in values
    ]
    group_indices = {
        index: group_index for group_index, members in enumerate(group_answers(answers, "math")) for index in members
    }
    assert sorted(group_indices) == [index for index, value in enumerate(values) if value is not None]
    for i in group_indices:
        for j in group_indices:
            assert (
                (group_indices[i] == group_indices[j])
                == (values[i] == values[j])
                == are_equivalent(answers[i], answers[j], "math")
            )


@given(x=fractions, y=fractions.filter(bool), power=st.integers(-3, 3))
def test_arithmetic_is_exact(x, y, power):
    assert evaluate_latex(rf"({x})-\frac{{{x}}}{{{y}}}\cdot({y})^{{{power}}}") == x - x / y * y**power
