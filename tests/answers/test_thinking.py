"""Reasoning in any model's markup is neither graded nor shown."""

import pytest

from metamod.answers import extract_answer, strip_reasoning
from metamod.answers.verdicts import escape_markup

TEMPLATES = [
    "<think>{}</think>{}",
    "[THINK]{}[/THINK]{}",
    "{}[/THINK]{}",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}",
    "<|start|>assistant<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "<|channel|>commentary<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|end|>",
    "{}<|end|><|start|>assistant<|channel|>final<|message|>{}",
    "analysis{}assistantfinal{}",
    "<|channel>thought\n{}<channel|>{}",
    "<seed:think>{}</seed:think>{}",
    "<reasoning>{}</reasoning>\n\n{}",
    "<scratchpad>{}</scratchpad>{}",
    "◁think▷{}◁/think▷{}",
    "<|begin_of_thought|>{}<|end_of_thought|>\n<|begin_of_solution|>{}<|end_of_solution|>",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    "<|inner_prefix|>{}<|inner_suffix|>{}",
    "Here are my reasoning steps:\n{}\n[BEGIN FINAL RESPONSE]\n{}\n[END FINAL RESPONSE]",
]
REASONING_AND_RESPONSE = [
    ("Perhaps <answer>5</answer>? No.", "It is 8."),
    ("The answer is 6? Recheck.", "8"),
    ("Final answer: 9. Hmm, no.", "That makes 8."),
]


@pytest.mark.parametrize("template", TEMPLATES)
def test_only_the_response_is_visible_and_graded(template):
    for reasoning, response in REASONING_AND_RESPONSE:
        reply = template.format(reasoning, response)
        assert strip_reasoning(reply) == response
        assert extract_answer(reply, "number") == "8"


def test_text_outside_reasoning_blocks_is_joined():
    assert strip_reasoning("<think>a</think> b <think>c</think>d") == "b d"
    assert strip_reasoning("a</think>\nb") == "b"
    assert strip_reasoning("b<think>a") == "b"
    assert strip_reasoning("1 < 2") == "1 < 2"


@pytest.mark.parametrize("opening_delimiter", ["[THINK]", "<|channel|>analysis<|message|>", "analysis", "◁think▷"])
def test_unclosed_reasoning_is_removed(opening_delimiter):
    assert strip_reasoning(f"{opening_delimiter}The answer is 5") == ""


@pytest.mark.parametrize(
    "reply",
    [
        "analysis of the data gives 8",
        "Analysis: the final value is 8.",
        "values[think] is 8",
        "I use no <think> tags, and get 8.",
        "<result>8</result> and <thead>",
        "a <| b |> c",
    ],
)
def test_text_resembling_a_delimiter_is_unchanged(reply):
    assert strip_reasoning(reply) == reply


@pytest.mark.parametrize("template", TEMPLATES)
def test_quoting_judged_text_does_not_hide_the_verdict(template):
    reply = f"<answer>4</answer> The text says: {escape_markup(template.format('x', 'y'))}"
    assert strip_reasoning(reply) == reply
