"""Converts other tools' logs to the native format: Du et al.'s `llm_multiagent_debate`, and MALLM."""

import re
from collections.abc import Callable, Iterator, Mapping
from string import ascii_uppercase
from typing import Any

import msgspec
from msgspec import Struct

from metamod.data.cells import format_value
from metamod.errors import UserError

Record = Mapping[str, Any]
Importer = Callable[[Record], Iterator[Record]]

_DU_MMLU_PROMPT = re.compile(
    r"(?:Can you answer the following question as accurately as possible\? )?(.*?)(?:\.? Explain your answer.{0,120})?",
    re.DOTALL,
)


class _Message(Struct):
    role: str
    content: str | None


class _Persona(Struct, rename="camel"):
    agent_id: str
    model: str


class _Memory(Struct):
    turn: int
    agent_id: str
    message: str | None
    solution: str | None = None


class _MallmRecord(Struct, rename="camel"):
    personas: list[_Persona]
    input: list[str]
    global_memory: list[_Memory]
    example_id: str | int | None = None
    dataset: str | None = None
    context: list[str] | None = None
    references: list[str] | None = None


def detect_importer(first_record: Record) -> Importer | None:
    """Return the importer for a file that begins with `first_record`, or None if it contains no debates."""
    if isinstance(first_record.get("rounds"), list):
        return import_native_record
    if "globalMemory" in first_record:
        return import_mallm_record
    match next(iter(first_record.values()), None):
        case [[[{"role": _}, *_], *_], _]:
            return import_du_log
    return None


def import_native_record(record: Record) -> Iterator[Record]:
    yield record


def import_du_log(log: Record) -> Iterator[Record]:
    """Convert `{prompt: [chats, gold]}`. The assistant messages of each chat are one debater's replies."""
    for prompt, entry in log.items():
        chats, gold = _convert_record(entry, tuple[list[list[_Message]], Any], f"the debate on {format_value(prompt)}")
        replies = [[message.content for message in chat if message.role == "assistant"] for chat in chats]
        lengths = list(map(len, replies))
        if len(set(lengths)) > 1:
            raise UserError(
                f"the chats on {format_value(prompt)} have {lengths} replies: equalise them or delete the debate"
            )
        match = _DU_MMLU_PROMPT.fullmatch(prompt)
        question, choices = _split_options(match[1] if match else prompt, prefix=": ", separator=", ")
        yield {"question": question, "choices": choices, "gold": gold, "rounds": list(zip(*replies, strict=True))}


def import_mallm_record(entry: Record) -> Iterator[Record]:
    """Convert a MALLM result. Its `solution` fields are the answers, since a message may only state agreement."""
    log = _convert_record(entry, _MallmRecord, "this MALLM record")
    question, choices = _split_options("\n".join(log.input), prefix="\n", separator="\n")
    context = "\n".join(log.context or ())
    if not choices:
        context, choices = _split_options(f"\n{context}", prefix="\n", separator="\n")
    turns: dict[int, dict[str, list[_Memory]]] = {}
    for memory in log.global_memory:
        turns.setdefault(memory.turn, {}).setdefault(memory.agent_id, []).append(memory)
    # A judge or a moderator may be listed without sending a message.
    debaters = [persona for persona in log.personas if any(persona.agent_id in turn for turn in turns.values())]
    if len(debaters) < 2:
        debaters = log.personas
    references = log.references or []
    yield {
        "id": log.example_id,
        "task": None if log.dataset is None else log.dataset.rpartition("/")[2].removesuffix(".json"),
        "question": f"{context}\n\n{question}".strip(),
        "choices": choices,
        "gold": references if len(references) > 1 else next(iter(references), None),
        "debaters": [debater.model for debater in debaters],
        "rounds": [[_build_reply(turns[turn].get(debater.agent_id)) for debater in debaters] for turn in sorted(turns)],
    }


def _build_reply(memories: list[_Memory] | None) -> Record | None:
    """Join a debater's messages of one round. MALLM may stop before its turn, or give it two turns."""
    if not memories:
        return None
    reply = {"text": "\n\n".join(memory.message or "" for memory in memories)}
    return reply | {"answer": solution} if (solution := memories[-1].solution) else reply


def _split_options(prompt: str, prefix: str, separator: str) -> tuple[str, list[str] | None]:
    """Split `prompt` into the question and its trailing options, such as `A) one, B) two`."""
    question, has_options, rest = prompt.rpartition(f"{prefix}A) ")
    options = []
    for letter in ascii_uppercase[1:]:
        option, has_next_option, rest = rest.partition(f"{separator}{letter}) ")
        options.append(option)
        if not has_next_option:
            break
    else:
        options.append(rest)
    return (question.strip(), options) if has_options and len(options) > 1 else (prompt.strip(), None)


def _convert_record[T](value: object, record_type: type[T], description: str) -> T:
    try:
        return msgspec.convert(value, record_type)
    except msgspec.ValidationError as error:
        raise UserError(f"{description} does not match its tool's format ({error}): fix or delete it") from None
