"""Removes a model's reasoning blocks from its reply. Grading, peers and the moderator all see only the remainder."""

import re

_TAG_NAME = r"(?:\w{1,12}:)?(?:think|thinking|thoughts?|reasoning|scratchpad)"
_HARMONY_HEADER = r"(?:<\|start\|>assistant)?<\|channel\|>"
# Opening and closing delimiters. Without its special tokens, Harmony reads "analysis…assistantfinal…".
_DELIMITERS = (
    (rf"<{_TAG_NAME}>(?! tags?\b)", rf"</{_TAG_NAME}>"),
    (r"(?-i:\[THINK\])", r"\[/THINK\]"),  # Mistral
    (
        rf"{_HARMONY_HEADER}(?:analysis|commentary)",
        rf"{_HARMONY_HEADER}final(?: ?<\|constrain\|>\w+)?(?:<\|message\|>)?",
    ),
    (r"\A(?-i:analysis(?=[A-Z])|analysis(?=(?s:.*)assistantfinal))", r"(?-i:assistantfinal)"),
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma
    (r"◁think▷", r"◁/think▷"),  # Kimi
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThoughts
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Cohere
    (r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),  # Apertus
    (r"\AHere are my reasoning steps:(?=(?s:.*)\[BEGIN FINAL)", r"\[BEGIN FINAL RESPONSE\]"),  # Apriel
)
_OPENING, _CLOSING = ("|".join(patterns) for patterns in zip(*_DELIMITERS, strict=True))
DELIMITER = re.compile(rf"(?=[<\[◁a]|\AH)(?:{_OPENING}|(?P<closing>{_CLOSING}))", re.I)
_RESPONSE_TOKEN = re.compile(
    r"<\|(?:end|return|(?:begin|end)_of_solution|(?:START|END)_RESPONSE)\|>|\[END FINAL RESPONSE\]"
)
# Each delimiter contains one of these, and most replies contain none.
_HINT = re.compile(r"<(?:[|]|/?(?:\w+:|th|re|sc|ch))", re.I)


def strip_reasoning(reply: str) -> str:
    """Return `reply` without reasoning blocks.

    A closing delimiter without an opening one hides all text before it, and an unclosed one all text after it.
    """
    if not _may_contain_reasoning(reply):
        return reply.strip()
    parts: list[str] = []
    position, is_reasoning = 0, False
    for delimiter in DELIMITER.finditer(reply):
        if not is_reasoning:
            if delimiter["closing"]:
                parts.clear()
            else:
                parts.append(reply[position : delimiter.start()])
        position, is_reasoning = delimiter.end(), not delimiter["closing"]
    if not is_reasoning:
        parts.append(reply[position:])
    return _RESPONSE_TOKEN.sub("", "".join(parts)).strip()


def _may_contain_reasoning(reply: str) -> bool:
    return (
        ("<" in reply and _HINT.search(reply) is not None)
        or ("[" in reply and ("THINK]" in reply or "/think]" in reply or "[BEGIN FINAL" in reply))
        or "◁" in reply
        or reply.startswith("analysis")
    )
