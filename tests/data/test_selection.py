"""Streaming selection, against its definition on lists."""

import tracemalloc
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from metamod.data import files, spool
from metamod.data.selection import select_questions
from metamod.errors import UserError
from metamod.records import Question
from metamod.rollout import open_sources
from metamod.settings.load import load_settings
from metamod.utils.hashing import compute_digest
from support.sources import read_error_message, write_file


@given(
    st.lists(st.tuples(st.text("10~é\0😀\uffff", max_size=2), st.sampled_from("xy")), max_size=12),
    st.none() | st.integers(1, 5),
    st.integers(0, 3),
)
def test_selection_and_digest_match_in_memory_definition(rows, limit, seed):
    questions = [Question(id=question_id, task="t", kind="text", text=text) for question_id, text in rows]
    distinct = list(dict.fromkeys(questions))
    id_counts = Counter(question.id for question in distinct)
    unique = [
        replace(question, id=f"{question.id}~{compute_digest(question)[:12]}")
        if id_counts[question.id] > 1
        else question
        for question in distinct
    ]
    expected = sorted(unique, key=lambda question: compute_digest(seed, question.id))[:limit]
    actual = select_questions("source", "name", iter(questions), limit, seed)
    assert actual.questions == expected
    assert actual.in_source_order == [question for question in unique if question in expected]
    assert actual.digest == compute_digest(sorted(unique, key=lambda question: question.id))
    assert actual.dropped.get("duplicate", 0) == len(questions) - len(distinct)


@pytest.mark.parametrize(("header", "judging"), [("question,answer", False), ("text,score", True)])
def test_limited_source_is_not_loaded_into_memory(tmp_path, monkeypatch, header, judging):
    monkeypatch.setattr(spool, "_MAX_BYTES_IN_MEMORY", 1 << 16)
    monkeypatch.setattr(files, "_PROBE_SIZE", 1 << 12)  # the expansion check decompresses this many bytes at once
    content = "\n".join([header, *(f"{index} {'word ' * 3000}end,3" for index in range(2000))])
    settings = load_settings([f"data.test={write_file(tmp_path / 'q.csv.gz', content)}", "data.limit=10"])
    tracemalloc.start()
    try:
        (source,) = open_sources(settings, "test", judging)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (len(source.questions), source.dropped) == (10, {"over data.limit": 1990})
    assert peak_bytes < len(content) / 2


@pytest.mark.parametrize("suffix", ["csv", "csv.gz"])
def test_oversized_file_is_rejected_before_rows_are_parsed(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(files, "MAX_FILE_SIZE", files.MB)
    path = write_file(tmp_path / f"q.{suffix}", "question,answer\ntoo,many,cells\n" + "Q?,1\n" * 300_000)
    assert "exceeds the limit of 1 MB uncompressed" in read_error_message(path)


def test_memory_error_names_source_and_fix(tmp_path, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    monkeypatch.setattr(files, "read_all", raise_memory_error)
    with pytest.raises(UserError, match=r"q\.json does not fit in memory: .* \.jsonl"):
        open_sources(load_settings([f"data.test={write_file(tmp_path / 'q.json', '[]')}"]), "test")
