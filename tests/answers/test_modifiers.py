"""Words and symbols that change a value are applied or rejected, and never dropped."""

import pytest

from metamod.answers import extract_answer, grade, group_answers, read_gold

TEMPLATES = ["<answer>{}</answer>", r"\boxed{{{}}}", "The answer is {}.", "So the result is {}.", "{}"]
VALUES = {
    "-5": [
        *("negative 5", "minus 5", r"\text{negative } 5", "5 degrees below zero", "负5", "零下5度", "moins 5"),
        "마이너스 5",
        "－5",
    ],
    "-0.5": [r"negative \frac{1}{2}"],
    "30000": ["3万", "3만 원", r"3\text{万}", "30 mil"],
    "35000": ["3万5千", "3만 5000"],
    "23000000": ["2千3百万"],
    "2000000": ["2 Millionen", "2 millones", "2 millions", "2 Mio", "2 juta", "20 lakh", r"2\text{ million dollars}"],
    "200000": ["2 hundred thousand"],
    "1200000": ["1 million 200 thousand"],
    "2.5": [
        "2 and a half",
        "2 and a half hours",
        "2 hours and a half",
        "2 hours 30 minutes",
        "2小时30分钟",
        "2 ft 6 in",
    ],
    "5.5": ["5 dollars and 50 cents", r"5\text{ hours } 30\text{ minutes}"],
    "0.3": ["3 tenths"],
    "5": [
        *("5 apples", r"5\text{ cm}", "5 square meters", "5 meters squared", "5 km/h", "about 5", "5 times", "5千克"),
        *("5 dollars per day", "5 in total", "5 apples in 2 days", "5 more apples", "5 people"),
    ],
}
NOT_FIVE = [
    *(">5", "> 5", "<5", "≥ 5", r"\geq 5", "x > 5", "x ≠ 5", "±5", "√5", r"\sqrt{5}", "5π", r"5\pi", "5²", "5^2", "5x"),
    *("5 < x", "5 to 7", "5 R 2", "x = 5 squared", "5 mod 7", r"5.\overline{3}"),
    *("5i", "5½", "5‰", "5:30", "not 5", "more than 5", "less than 5", "over 5", "5 squared", "5 factorial", "twice 5"),
    *("half of 5", "the square root of 5", "log 5", "5 times 3", "5 plus 3", "5 to the power of 2", "5 remainder 2"),
    *("5 and a quarter", r"5\text{ squared}", r"\frac{x}{5}", "5 thirds", "根号5", "5的平方", "plus or minus 5"),
]
STATED_NOT_FIVE = [
    *("at least 5", "at most 5", "up to 5", "5 or more", "5 apples or more", "5+", r"\text{at least } 5", "5 h 20"),
    *(r"5\text{ or more}", "5 apples and 2 oranges", "au moins 5", "mehr als 5", "至少5", "5 이상", "five point two"),
]


@pytest.mark.parametrize("kind", ["number", "math"])
@pytest.mark.parametrize(("text", "expected"), [(text, value) for value, texts in VALUES.items() for text in texts])
def test_words_are_part_of_the_value(kind, text, expected):
    for template in TEMPLATES:
        assert grade(template.format(text), expected, kind), template


@pytest.mark.parametrize("kind", ["number", pytest.param("math", marks=pytest.mark.slow)])
@pytest.mark.parametrize("text", NOT_FIVE + STATED_NOT_FIVE)
def test_operand_is_not_the_answer(kind, text):
    for template in TEMPLATES if text in NOT_FIVE else TEMPLATES[:3]:
        assert not grade(template.format(text), "5", kind), template
        assert not grade(template.format(text), "-5", kind), template


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<answer>negative five</answer>", "-5"),
        ("The answer is two dozen.", "24"),
        (r"\boxed{2\text{ dozen}}", "24"),
        ("So she eats 84/12 = 7 dozen eggs.", "7"),
        ("<answer>two and a half</answer>", "2.5"),
        ("<answer>3 hours 20 minutes</answer>", "10/3"),
        ("<answer>$5m</answer>", "5000000"),
        ("<answer>52_8</answer>", None),
        ("She needs at least 5 buses.", "5"),
        ("She earns $50 over 5 days.", "50"),
        ("10 minus 3 is 7.", "7"),
        ("The answer is 5 times 3 = 15.", "15"),
        ("Half of 10 is 5.", "5"),
        ("The answer is:\n> 5", "5"),
        ("We add them.\n> 5", "5"),
        ("Answer -> 5", "5"),
        ("Answer => 5", "5"),
        ("<final_answer>5</final_answer>", "5"),
        ("It is <b>5</b>.", "5"),
        ("<answer><5></answer>", "5"),
        ("She came 5th.", "5"),
        (r"The answer is 5^\circ\text{C}.", "5"),
        ("So she has 5!", "5"),
        ("It costs $5/hour.", "5"),
    ],
)
def test_number_is_extracted_from_context(reply, expected):
    assert extract_answer(reply, "number") == expected


def test_option_is_not_matched_without_its_sign_or_relation():
    assert extract_answer("The answer is negative 5.", "choice", ("5", "-5")) == "B"
    assert extract_answer("<answer>>5</answer>", "choice", ("5", "6")) is None
    assert extract_answer("So we have 3 + 4 = (1+", "choice", ("1", "3", "4")) is None


@pytest.mark.parametrize("gold", ["5 mod 7", "5'10\"", "1h30min"])
def test_compact_gold_keeps_its_spelling(gold):
    assert read_gold(gold, "math") == gold.replace(" ", "")


@pytest.mark.parametrize(
    "formula",
    [r"\frac{2mn}{m+n}", "(2m, 3s)", "2bc-b=9", r"\neg(p)", r"\begin{pmatrix}2r-1\\3\end{pmatrix}", r"A\setminus(B)"],
)
def test_variables_and_commands_are_not_number_words(formula):
    assert read_gold(formula, "math") == formula


def test_gold_with_a_bound_is_normalized_to_text():
    assert read_gold("5 or more", "math") == r"\text{5 or more}"
    assert grade(r"\boxed{5\text{ or more}}", "5 or more", "math")


def test_qualifiers_separate_votes():
    answers = [extract_answer(f"The answer is {time}.", "math") for time in ("4:30 p.m", "4:30 AM", "4:30pm")]
    assert answers[0] == r"4:30\text{ p.m.}"
    assert group_answers(answers, "math") == [[0, 2], [1]]
