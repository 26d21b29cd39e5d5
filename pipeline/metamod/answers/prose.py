"""Splits text into sentences, and selects the result among a sentence's values."""

import re
from collections.abc import Iterator, Sequence

# A parser's result for a statement without a single answer. Unlike None, it ends the search.
AMBIGUOUS = ""

PEER = r"(?:agent|debater|peer|judge|evaluator|participant|expert|colleague|panell?ist)"
_SENTENCE_END = re.compile(
    r"[.!?](?<![\s(][A-Za-z]\.)(?<!^[A-Za-z]\.)(?<!\b(?:Mr|Ms|Dr|St|vs)\.)(?<!\\!)((?:[*\"”$]|\\[\])])*)\s+"
)
_QUESTION = re.compile(r"(?:^|(?<=[.!?:] ))(?:[^.!?:]|\.\d)*+\?")
_NUMBERING = re.compile(r"^\s*\d{1,2}[.)] (?=[A-Z*])")
_RESULT = re.compile(
    r"(?:[=≈]|\b(?:is|are|was|were|be|equals?|equal to|total of|gets?|gives))[\s:*]*(?:[a-z]+ly |about )?$"
)
_ADJUNCT = re.compile(r"\b(?:in|for|after|over|within|during|per|every|each|on|at|by|from|than|the|all|of|when|if) $")
_NOT_A_RESULT = re.compile(
    rf"(?:\bnot|n't|\bthan|instead of|(?:{PEER}|step|round|response|solution)s?(?: \d and)?) #?\**$", re.I
)


def get_first_sentence(text: str) -> str:
    line = text.partition("\n")[0]
    end = _SENTENCE_END.search(line)
    return line[: end.start()] + end[1] if end else line


def split_sentences(line: str) -> list[str]:
    parts = [*_SENTENCE_END.split(line), ""]
    return [sentence + suffix for sentence, suffix in zip(parts[::2], parts[1::2], strict=True)]


def iterate_last_sentences(text: str) -> Iterator[str]:
    """Yield the sentences of `text` in reverse order, without questions and list numbers."""
    for line in reversed(text.replace("\n> ", "\n").split("\n")):  # a block quote is not an inequality
        if line := _NUMBERING.sub("", _QUESTION.sub("", line) if "?" in line else line):
            yield from reversed(split_sentences(line))


def select_result(sentence: str, values: Sequence[re.Match[str]]) -> re.Match[str] | None:
    """Return the result among `values`: 64 in "23 + 41 is 64", 18 in "she earns $18 in 2 days"."""
    best, best_rank = None, 0
    for value in values[-16:]:
        before = sentence[max(value.start() - 24, 0) : value.start()]
        if _NOT_A_RESULT.search(before):
            continue
        if len(values) == 1:
            return value
        if _RESULT.search(before) or (before.endswith("**") and before.count("**") % 2):
            rank = 3
        else:
            rank = 1 if _ADJUNCT.search(before) else 2
        if rank >= best_rank:
            best, best_rank = value, rank
    return best
