"""Replies as models write them, and the answer that each must give."""

import pytest

from metamod.answers import extract_answer, grade, read_gold, strip_reasoning
from metamod.errors import UserError

CITIES = ("Paris", "Rome", "New York", "York")
PAIR = ("Response A", "Response B", "tie")
ALPHABET = tuple(f"option number {n}" for n in range(26))

NUMBERS = [
    ("<answer>$29.00</answer>", "29"),
    ("<answer>70,000</answer>", "70000"),
    ("The answer is **73**.", "73"),
    (r"\boxed{28\%}", "28%"),
    ("The sum of 23 and 41 is 64.", "64"),
    ("23 + 41 = 64", "64"),
    ("<answer>23 + 41 = 64</answer>", "64"),
    ("<answer>The sum of 23 and 41 is 64.</answer>", "64"),
    ("The answer is 23 + 41 = 64.", "64"),
    ("The answer to 23 + 41 is 64, which took 2 steps.", "64"),
    ("So she earns $18 in 2 days.", "18"),
    ("She has **12** apples and 3 baskets.", "12"),
    ("It is 12, not 13.", "12"),
    ("10-3=7", "7"),
    ("What is 23 + 41?", None),
    ("It is 64. What is 23 + 42?", "64"),
    ("The answer is:\n1. Add 3 and 4.\n2. We get 7.", "7"),
    ("It lies between 3 and 5.", None),
    ("One post has <answer>5</answer>, yet my final answer is 7.", "7"),
    ("<answer>7</answer> Then the answer is 5 for Tom.", "7"),
    ("The temperature is −5 degrees.", "-5"),
    ("He ends with -$1,200.50", "-1200.5"),
    ("9 * 2 = <<9*2=18>>18\n#### 18", "18"),
    ("#### 1. Add\n3 + 4 = 7", "7"),
    (r"<answer>\frac{3}{4}</answer>", "0.75"),
    ("<answer>2/3</answer>", "2/3"),
    ("<answer>1 1/2 cups</answer>", "1.5"),
    (r"<answer>2^{10}</answer>", "1024"),
    (r"<answer>1.5 \times 10^{3}</answer>", "1500"),
    ("<answer>1.5 million</answer>", "1500000"),
    ("<answer>2 Million</answer>", "2000000"),
    ("<answer>5k</answer>", "5000"),
    ("<answer>$1.5M</answer>", "1500000"),
    ("<answer>5km</answer>", "5"),
    ("<answer>twenty-one</answer>", "21"),
    (r"<answer>\boxed{1{,}000 \text{ cm}^2}</answer>", "1000"),
    ("<answer>x = 5</answer>", "5"),
    ("<answer>18 (9 eggs at $2 each)</answer>", "18"),
    ("<answer>0.5 or 1/2</answer>", "0.5"),
    ("<answer>12345678901234567890123</answer>", "12345678901234567890123"),
    ("<ANSWER>\n 7\n</ANSWER>", "7"),
    ("It takes 3 steps. <answer>7", "7"),
    ("I put it in <answer> tags. 3 + 4 = 7", "7"),
    ("3 + 4 = 7\n<answer>…</answer>", "7"),
    ("<answer>7</answer> as in <answer>your answer here</answer>", "7"),
    ("Debater 2 said <answer>5</answer>, but I get <answer>7</answer>", "7"),
    ("Debater 2 said <answer>5</answer>, but the answer is 7.", "7"),
    ("<answer>7</answer> Debater 2 said <answer>5</answer>, wrongly.", "7"),
    ("I had <answer>7</answer>. Now I agree with Debater 2's <answer>5</answer>", "5"),
    ("The answer is 7. Agent 2's answer is 5.", "7"),
    (r"Agent 1 got \boxed{5}. My answer is 7.", "7"),
    (r"\boxed{5}, no wait, \boxed{7}", "7"),
    ("My previous answer was 5. My answer is now 7.", "7"),
    (r"So \boxed{v=2t}, and the answer is 6.", "6"),
    ("<think>the answer is 5</think>It is 7.", "7"),
    ("<answer>5</answer></think>It is 7.", "7"),
    ("<think>the answer is 5", None),
    ("I agree with Debater 2.", None),
    ("I agree with Agents 1 and 2.", None),
    ("<answer>…</answer>", None),
    ("3 + 4 = 7 <answer>unknown</answer>", None),
    ("<answer>1/0</answer>", None),
    (r"<answer>2\sqrt{3}</answer>", None),
    ("The answer is one of them.", None),
    ("", None),
    *((f"<answer>{hedge}</answer>", None) for hedge in ("3 or 5", "3, 5", "3 5 7", "3-5", "3 to 5", "3 (or maybe 5)")),
    ("The answer is 3 or 5.", None),
    ("It could be 3 or 5.", None),
    ("<answer>3</answer> or <answer>5</answer>", None),
    (r"\boxed{3} or \boxed{5}", None),
]
MATHS = [
    (r"So $\boxed{\dfrac{9}{7}}$.", r"\frac{9}{7}"),
    (r"<answer>$1 - \sqrt2$</answer>", r"1-\sqrt{2}"),
    (r"<answer>\(\left( 3, \frac{\pi}{2} \right)\)</answer>", r"(3, \frac{\pi}{2})"),
    (r"The answer is $\frac12$, since $2x = 1$.", r"\frac{1}{2}"),
    (r"Thus the area is $4\pi$ for $r = 2$.", r"4\pi"),
    ("Therefore, the probability is 2/3.", "2/3"),
    ("The sum of 23 and 41 is 64.", "64"),
    ("23 + 41 = 64", "64"),
    ("<answer>x = 5 + 6 = 11</answer>", "x=11"),
    ("<answer>The area is 12 square units</answer>", "12"),
    ("<answer>2√3</answer>", r"2\sqrt{3}"),
    ("<answer>2 xy</answer>", "2xy"),
    ("<answer>2 kg</answer>", "2"),
    (r"\boxed{15\mbox{ cm}^2}", "15"),
    (r"\boxed{90^\circ}", "90"),
    (r"\boxed{\$32,\!348}", "32348"),
    (r"\boxed{1} and \boxed{-2}", "1, -2"),
    (r"\boxed{5}. So the answer is \boxed{5}.", "5"),
    (r"\boxed{5}. This answer is 2 more than 3.", "5"),
    (r"It is \boxed{5}, in \boxed{} as asked.", "5"),
    ("\\boxed{v=2t}\n\nAnswer: 6", "6"),
    (r"\boxed{\frac13}. The answer is approximately 0.33.", r"\frac{1}{3}"),
    (r"\boxed{12}. If doubled, the answer is 24.", "12"),
    (r"\boxed{\text{(C)}}", "C"),
    ("<answer>Evelyn</answer>", r"\text{Evelyn}"),
    ("So we get\n\\[\nx^2 + 1\n\\]", "x^2+1"),
    ("I agree with the others.", None),
    ("I agree with Debater 2.", None),
    ("<answer>...</answer>", None),
]
CHOICES = [
    ("<answer>B</answer>", "B"),
    ("<answer>(b)</answer>", "B"),
    ("<answer>B) Rome</answer>", "B"),
    ("<answer>rome.</answer>", "B"),
    ("<answer>New York</answer>", "C"),
    ("<answer>York</answer>", "D"),
    (r"\boxed{\text{B}}", "B"),
    ("B because a car is faster", "B"),
    ("So it must be B.", "B"),
    ("<answer>A, but could be B</answer>", None),
    ("<answer>A (B also possible)</answer>", None),
    ("A city like this must be Rome.", "B"),
    ("The answer is a city: Rome.", "B"),
    ("The answer is A because it is French.", "A"),
    ("**Answer:** C", "C"),
    ('{"answer": "C"}', "C"),
    ("The correct answer is:\n\n(X) D) York", "D"),
    ("The answer is (B), not (A).", "B"),
    ("The answer is (B). Later, (A) and (C) grew too.", "B"),
    ("(A) fits. The answer is both (A) and (B).", None),
    ("The answer is (B), and (A) is wrong.", "B"),
    ("The answer is (B) Rome, since (A) and (C) lie elsewhere.", "B"),
    ("Agent 1 says the answer is (A). I think the answer is (C).", "C"),
    ("The answer is (C). Agent 1's answer is (A).", "C"),
    ("(A) is too far north. The capital is Rome. (B)", "B"),
    ("A) Paris: no.\nB) Rome: yes.\nC) New York: no.\n\nSo option B fits best.", "B"),
    ("Let me check each answer:\nA) Paris\nB) Rome\nC) New York\nD) York", None),
    ("So $\\boxed{v=2t}$.\n\nAnswer: D", "D"),
    ("So $\\boxed{42}$.\n\nThe answer is D.", "D"),
    ("So $\\boxed{k^2}$.\n\nSo the answer is (D).", "D"),
    (r"So $\boxed{v=2t}$, which corresponds to option D.", "D"),
    (r"The answer is D, since $\boxed{v=2t}$.", "D"),
    (r"\boxed{D}. Check: \boxed{v=2t}", "D"),
    ("\\boxed{B}\nWait, that is in Italy.\nAnswer: D", "D"),
    (r"\boxed{B}. If it were English, the answer would be D.", "B"),
    (r"The answer is B at first sight. \boxed{E}", None),
    (r"(A) is close. \boxed{42}", None),
    ("<answer>E</answer>", None),
    ("<answer>not A</answer>", None),
    ("I agree with the other agents.", None),
    ("(A) is close. The answer is none of the above.", None),
    *(
        (f"<answer>{hedge}</answer>", None)
        for hedge in (
            *("A or B", "A, B", "A/B", "A B C D", "ABCD", "(A)(B)", "A\nB", "a or b", "A and C", "A (or B)", "A. B."),
            *("A) Paris B) Rome", "Paris or Rome", "Paris, Rome", "A or Rome", "either (A) or (B)", "A, maybe B"),
        )
    ),
    ("The answer is (A) Paris and (B) Rome.", None),
    ("The answer is A or B.", None),
]
PAIRS = [
    ("<answer>A</answer>", "A"),
    ("<answer>tie</answer>", "C"),
    ("<answer>Tie.</answer>", "C"),
    ("<answer>Response B</answer>", "B"),
    ("<answer>It's a tie</answer>", "C"),
    ("<confidence>0.9</confidence><answer>B</answer>", "B"),
    ("Response A rambles. Response B is better than Response A.", "B"),
    ("Verdict: [[B]]", "B"),
    ("<answer>A or tie</answer>", None),
    ("<answer>A/B/tie</answer>", None),
    ("<answer>Response A and Response B</answer>", None),
    ("Response A and Response B both have merits.", None),
]
BOOLEANS = [
    ("<answer>Yes</answer>", "yes"),
    ("<answer>False.</answer>", "no"),
    ("<answer>No, it cannot.</answer>", "no"),
    ("So the answer is **no**.", "no"),
    ("Yes, although there is no proof.", "yes"),
    ("No one doubts it. The claim is true.", "yes"),
    ("The claim is not true.", "no"),
    ("No, at first sight. But the answer is yes.", "yes"),
    (r"\boxed{3 < 4}, so the answer is yes.", "yes"),
    ("There is no evidence either way.", None),
    *((f"<answer>{hedge}</answer>", None) for hedge in ("yes or no", "yes/no", "Yes and no", "yes no", "maybe")),
]
SCORES = [
    ("<answer>4</answer>", "4"),
    ("<answer>4/5</answer>", "4"),
    ("<answer>4 out of 5</answer>", "4"),
    ("<answer>3.50</answer>", "3.5"),
    ("<answer>Score: 4, confidence: 0.9</answer>", "4"),
    ("<answer>4 (confidence 80%)</answer>", "4"),
    ("Score: 4/5\nConfidence: 9/10", "4"),
    ("Confidence score: 0.8. I would rate it a 2 on a scale of 1 to 5.", "2"),
    ("Score: 2\nConfidence score: 5", "2"),
    ("Rating: [[4]]", "4"),
    ("<answer>Coherence: 4</answer>", "4"),
    ("<answer>4, 0.9</answer>", "4"),
    ("Judge 2 gave a score of 5, but my score is 3.", "3"),
    ("Coherence: 3/5. It leaves out 2 facts.", "3"),
    ("4\nIt covers the 3 main points.", "4"),
    ("The summary mentions 3 people.", None),
    *((f"<answer>{hedge}</answer>", None) for hedge in ("3 or 4", "3-4", "1 2 3 4 5", "1/2/3/4/5")),
]
TEXTS = [
    ("<answer>007</answer>", "007"),
    ("<answer> **New  York**. </answer>", "New York"),
    ("<answer>None</answer>", "None"),
    ('The answer is "Paris", because it is the capital.', "Paris"),
    ("Let me think.\nAnswer: St. Louis", "St. Louis"),
    ("Paris.", "Paris"),
    ("It is hard to say.\nI pass.", None),
]
CASES = [
    (kind, choices, *case)
    for kind, choices, cases in (
        ("number", None, NUMBERS),
        ("math", None, MATHS),
        ("choice", CITIES, CHOICES),
        ("choice", PAIR, PAIRS),
        ("choice", ALPHABET, [("The answer is (Z).", "Z"), ("<answer>I</answer>", "I"), ("I think so.", None)]),
        ("choice", ("B", "A", "AB", "O"), [("<answer>A</answer>", "A"), ("<answer>AB</answer>", "C")]),
        ("choice", ("E. coli", "A and B", "Tt", "TT", "$24,000"), [("<answer>A and B</answer>", "B")]),
        ("choice", ("E. coli", "x", "Tt", "TT", "$24,000"), [("The answer is E. coli.", "A"), ("TT", "D")]),
        ("choice", ("5", "$24,000", "0.5"), [("<answer>24000</answer>", "B"), ("So it is 0.5.", "C")]),
        ("boolean", None, BOOLEANS),
        ("score", None, SCORES),
        ("text", None, TEXTS),
    )
    for case in cases
]


@pytest.mark.parametrize(("kind", "choices", "reply", "expected"), CASES)
def test_reply_gives_its_answer_which_reads_back_as_itself(kind, choices, reply, expected):
    assert extract_answer(reply, kind, choices) == expected
    if expected is not None:
        assert extract_answer(expected, kind, choices) == expected
        assert extract_answer(f"STOP <answer>{expected}</answer>", kind, choices) == expected
        assert grade(reply, expected, kind, choices)


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        ("1,000", "number", "1000"),
        ("142.0", "number", "142"),
        ("007", "number", "7"),
        ("1e-05", "number", "0.00001"),
        ("18 dollars", "number", "18"),
        ("He has 3 + 4 = 7.\n#### 7", "number", "7"),
        ("Paris", "number", None),
        ("Apollo 11", "number", None),
        ("3-5", "number", None),
        ("2024-01-05", "number", None),
        ("nan", "number", None),
        ("True", "boolean", "yes"),
        ("0", "boolean", "no"),
        ("maybe", "boolean", None),
        ("(b)", "choice", "B"),
        ("new york", "choice", "C"),
        ("B) Rome", "choice", "B"),
        ("E", "choice", None),
        ("A, B", "choice", None),
        (r"\dfrac{9}{7}", "math", r"\frac{9}{7}"),
        (r"So $x = \boxed{3}$.", "math", "3"),
        ("007", "text", "007"),
        ("4.0", "score", "4"),
        ("4.333333333333333", "score", "4.333333333333333"),
        ("  ", "text", None),
    ],
)
def test_gold_as_people_write_it(value, kind, expected):
    assert read_gold(value, kind, CITIES) == expected


def test_thinking_is_hidden():
    assert strip_reasoning("<think>a</think> b <think>c</think>d") == "b d"
    assert strip_reasoning("a</think>\nb") == "b"
    assert strip_reasoning("b<think>a") == "b"
    assert strip_reasoning("1 < 2") == "1 < 2"


def test_unknown_kind_is_refused():
    with pytest.raises(UserError, match="kind='integer' is not an answer kind"):
        extract_answer("3", "integer")
