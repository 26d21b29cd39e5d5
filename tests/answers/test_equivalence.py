"""Equivalence of answers, in grades and in votes."""

import pytest

from metamod.answers import GRADERS, are_equivalent, extract_answer, grade, group_answers, read_gold

EQUIVALENT = [
    ("number", "$29.00", "29"),
    ("number", r"28\%", "28"),
    ("number", "28%", "0.28"),
    ("number", "0.333333", "1/3"),
    ("number", "0.30000000000000004", "0.3"),
    ("score", "4.0", "4"),
    ("text", "the Café de Flore", "cafe de flore!"),
    ("text", "well-known", "Well known"),
    ("text", "The Nile.", "nile"),
    ("text", "U.S.A.", "USA"),
    ("text", "Mercury (planet)", "mercury planet"),
    ("text", "Rock 'n' roll", "rock n roll"),
    ("text", "X-ray", "x ray"),
    ("text", "O’Brien", "OBrien"),
    ("text", "a != b", "a≠b"),
    ("text", ".5", "0.5"),
    ("math", r"4:30\text{ p.m.}", "4:30"),
    ("math", r"\dfrac{9}{7}", "9/7"),
    ("math", r"1\frac{1}{2}", "1.5"),
    ("math", "x = 5", "5"),
    ("math", r"(\frac12, 3)", "(0.5,3)"),
    ("math", r"\text{Even}", "even"),
    ("math", r"\sqrt{2}", "1.414214"),
    ("math", "52_8", "52_{8}"),
    ("math", "(x+1)^2", "x^2+2x+1"),
    ("math", "1, -2", "-2 and 1"),
    ("math", "2x+4y-3=0", r"y=-\frac{1}{2}x+\frac{3}{4}"),
    ("math", "-x > -1", "x < 1"),
    ("math", "f(t) = 2t", "f(x) = 2x"),
    ("math", "h^{-1}(5) = 1.5", "3/2"),
    ("math", "m + n = 1,231", "1231"),
    ("math", r"\text{4:30 p.m.}", r"4:30 \text{ p.m.}"),
    ("math", r"(-\infty, 2]", "(-inf,2]"),
    ("math", r"\begin{pmatrix} 1/2 \\ 2 \end{pmatrix}", r"\begin{bmatrix} 0.5 \\ 2 \end{bmatrix}"),
]
DIFFERENT = [
    ("number", "0.33", "1/3"),
    ("number", "0.0000001", "0.0000002"),
    ("number", "100000000000000000001", "100000000000000000000"),
    ("number", "-5", "5"),
    ("number", "0.123456", "0.123457"),
    ("number", "28%", "0.28%"),
    ("text", "007", "7"),
    ("text", "C++", "C"),
    ("text", ".5", "5"),
    ("text", "a != b", "a = b"),
    ("text", "a ≠ b", "a = b"),
    ("text", "(2+3)*4", "2+3*4"),
    ("text", "a-(b-c)", "a-b-c"),
    ("text", "[0, 1)", "[0, 1"),
    ("text", "a + b", "+ b"),
    ("text", "a-b", "a b"),
    ("text", "n!", "n"),
    ("text", "!x", "x"),
    ("text", "f'(x)", "f(x)"),
    ("text", "2²", "22"),
    ("text", "x ∉ S", "x ∈ S"),
    ("text", "6'", '6"'),
    ("math", r"4:30 \text{ p.m.}", r"4:30 \text{ a.m.}"),
    ("math", "4:30", "2:15"),
    ("text", "Paris or Rome", "Paris"),
    ("math", r"1 - \sqrt{2}", "1"),
    ("math", r"\pi", "3.14"),
    ("math", "2m", "2"),
    ("math", "[0, 1)", "(0, 1)"),
    ("math", "(1, 2)", "(2, 1)"),
    ("math", "52_8", "52_9"),
    ("math", "3 or 5", "3"),
    ("math", r"\pm 3", "3"),
    ("math", "(3, 1)", "1, 3"),
    ("math", "x < 1", "x > 1"),
    ("math", r"1 - \frac{1}{e}", r"1 + \frac{1}{e}"),
    ("math", "10^{-7}", "10^{-8}"),
]
EQUIVALENT_BY_ALGEBRA = [
    (r"\frac{1}{\sqrt{2}}", r"\frac{\sqrt2}{2}"),
    (r"1 \pm \sqrt{8}", r"1-2\sqrt{2}, 1+2\sqrt{2}"),
    ("0 < x < 1", "(0, 1)"),
    (r"[0, 1] \cup [1, 2]", "[0, 2]"),
    ("6 - 5i", "-5i + 6"),
    ("5!", "120"),
    (r"2\sin x \cos x", r"\sin(2x)"),
]
DIFFERENT_BY_ALGEBRA = [("x = 5", "y = 5"), ("2x + z = 1", "1"), (r"\sqrt{x^2}", "x"), ("a=1, b=2", "a=2, b=1")]


def grade_both_orders(kind, first, second):
    assert read_gold(first, kind) and read_gold(second, kind)
    return {grade(f"<answer>{reply}</answer>", gold, kind) for reply, gold in ((first, second), (second, first))}


@pytest.mark.parametrize(("kind", "first", "second"), EQUIVALENT)
def test_equivalent_answers_match_in_both_orders(kind, first, second):
    assert grade_both_orders(kind, first, second) == {True}


@pytest.mark.parametrize(("kind", "first", "second"), DIFFERENT)
def test_different_answers_match_in_neither_order(kind, first, second):
    assert grade_both_orders(kind, first, second) == {False}


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second"), EQUIVALENT_BY_ALGEBRA + DIFFERENT_BY_ALGEBRA)
def test_symbolic_comparison_is_symmetric_and_correct(first, second):
    assert grade_both_orders("math", first, second) == {(first, second) in EQUIVALENT_BY_ALGEBRA}


@pytest.mark.parametrize("kind", GRADERS)
def test_missing_answers_equal_nothing(kind):
    assert not are_equivalent(None, None, kind)
    assert not grade("", "", kind)
    assert group_answers([None, None], kind) == []


def test_votes_use_the_equivalence_of_grading():
    replies = ["I pass.", r"\boxed{2}", r"\boxed{\frac12}", "<answer>0.50</answer>", "It is 2.", "The answer is 1/2."]
    assert group_answers([extract_answer(reply, "math") for reply in replies], "math") == [[1, 4], [2, 3, 5]]
