import msgspec
import pytest

from metamod.runtime.jsonl import JsonlStore


class Record(msgspec.Struct):
    text: str


@pytest.fixture
def store(tmp_path):
    return JsonlStore(tmp_path / "records.jsonl", Record)


def test_missing_file_reads_as_empty_and_is_not_created(store):
    assert list(store) == []
    assert not store.path.exists()


def test_appended_records_are_read_in_order_and_by_offset(store):
    records = [Record("a\u2028b\n"), Record("é"), Record("")]
    for record in records:
        with store.open_appender() as append:
            append(record)
    offsets, lines, scanned_records = zip(*store.scan_lines(), strict=True)
    assert list(store) == list(scanned_records) == records
    assert tuple(store.read_lines_at(offsets[::-1])) == lines[::-1]


@pytest.mark.parametrize("complete_lines", [b"", b'{"text":"a"}\n'])
@pytest.mark.parametrize("incomplete_line", [b'{"te', b'{"text":"b"}', b'{"text":"\xc3'])
def test_incomplete_last_line_is_skipped_and_overwritten(store, complete_lines, incomplete_line):
    store.path.write_bytes(complete_lines + incomplete_line)
    assert len(list(store)) == complete_lines.count(b"\n")
    with store.open_appender() as append:
        append(Record("c"))
    assert store.path.read_bytes() == complete_lines + b'{"text":"c"}\n'


def test_invalid_line_does_not_hide_later_records(store):
    store.path.write_bytes(b'\0\0\n{"text":1}\n{"text":"\xff"}\n{"text":"a"}\n')
    assert list(store) == [Record("a")]


def test_records_are_replaced_without_leaving_a_temporary_file(store):
    for text in ("a", "b"):
        store.replace_records([Record(text)])
    assert list(store) == [Record("b")]
    assert list(store.path.parent.iterdir()) == [store.path]
