"""An answer is compared in the unit of the gold answer."""

import pytest

from metamod.answers import extract_answer, grade, read_gold, read_gold_unit
from metamod.answers.verdicts import read_answer
from metamod.records import Question

EQUAL = [
    ("5 cents", "5"),
    ("5", "$5"),
    ("5 dollars", "$5"),
    ("$5", "5 dollars"),
    ("75 cents", "$0.75"),
    (r"\$0.054", r"5.4 \text{ cents}"),
    ("5 pounds", "£5"),
    ("$5 per hour", "$5"),
    ("1 m", "100 cm"),
    ("3 hours 20 minutes", "200 minutes"),
    ("2 Stunden", "120 minutes"),
    ("864 square inches", r"864 \mbox{ inches}^2"),
    (r"15\text{ cm}^{2}", "15 square centimeters"),
    ("15 square units", r"15\text{ cm}^2"),
    ("60 miles per hour", "60 mph"),
    ("36 km/h", "10 m/s"),
    ("90 degrees", r"90^\circ"),
    ("20 degrees Celsius", "20 degrees"),
    ("5 red apples", "5 apples"),
    ("5 people", "5 students"),
    ("5 apples", "$5$"),
    ("5 km", "5 km north"),
    ("4 PM", "4 p.m."),
]
UNEQUAL = [
    ("5 cents", "$5"),
    ("$5", "5 cents"),
    ("€5", "$5"),
    ("5 m", "5 cm"),
    ("5 kg", "5 m"),
    ("3 minutes", "3 hours"),
    ("3 hours 20 minutes", "3"),
    (r"5\text{ cm}^3", r"5\text{ cm}^2"),
    ("60 km/h", "60 mph"),
    ("$5 per day", "$5 per hour"),
    ("20°F", "20 degrees Celsius"),
    ("90 radians", r"90^\circ"),
    ("4 p.m.", "4 a.m."),
    ("5 km north", "5 km south"),
    (r"5\text{ north}", r"5\text{ south}"),
    ("10% increase", "10% decrease"),
    (r"44\text{ BC}", r"44\text{ AD}"),
]


@pytest.mark.parametrize("kind", ["number", "math"])
@pytest.mark.parametrize(("answer", "gold"), EQUAL + UNEQUAL)
def test_unit_is_compared(kind, answer, gold):
    assert read_gold(gold, kind)
    for template in ("<answer>{}</answer>", "The answer is {}.", "So it is {}, as shown."):
        assert grade(template.format(answer), gold, kind) == ((answer, gold) in EQUAL), template


def test_formula_is_converted():
    assert extract_answer(r"\boxed{\sqrt{2}\text{ m}}", "math", unit="cm") == r"(\sqrt{2})\cdot100"


def test_unknown_nouns_conflict_only_in_a_marked_answer():
    assert not grade("<answer>5 oranges</answer>", "5 apples", "number")
    assert grade("So 5 remain.", "5 apples", "number")


@pytest.mark.parametrize(
    ("gold", "kind", "value", "unit"),
    [
        ("$5", "number", "5", "$"),
        ("18 dollars", "number", "18", "dollars"),
        ("1,000", "number", "1000", None),
        (r"\$18.90", "math", "18.9", "$"),
        (r"5.4 \text{ cents}", "math", "5.4", "cents"),
        (r"90^\circ", "math", "90", "°"),
        ("$5$", "math", "5", None),
        ("2x+3m", "math", "2x+3m", None),
        ("10:00 PM", "math", "10:00PM", None),
        ("$1.2 billion", "math", "1200000000", "$"),
        ("5 cm", "text", "5 cm", None),
    ],
)
def test_gold_value_and_unit_are_separate(gold, kind, value, unit):
    assert (read_gold(gold, kind), read_gold_unit(gold, kind)) == (value, unit)
    assert type(read_gold(gold, kind)) is type(extract_answer(gold, kind)) is str


@pytest.mark.parametrize(
    ("text", "reply", "expected"),
    [
        ("How many dozens of eggs does she eat?", "<answer>7 dozen</answer>", "7"),
        ("She buys a dozen a week. How many eggs is that?", "<answer>7 dozen</answer>", "84"),
        ("一共是多少万元？", "答案是3万元。", "3"),
        ("一共是多少元？", "答案是3万元。", "30000"),
        ("一共是多少千米？", "答案是3千米。", "3"),
    ],
)
def test_scale_that_the_question_requests_is_a_unit(text, reply, expected):
    assert read_answer(reply, Question(id="1", task="task", kind="number", text=text)) == expected
