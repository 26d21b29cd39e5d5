import datetime
import gzip
import json

import pytest

from metamod.data import files
from support.sources import (
    read_error_message,
    read_questions_by_text,
    read_source,
    write_file,
    write_rows,
    write_workbook,
)

ROWS = [
    {"question": 'Which "café", of\u2028these?\nSay.', "answer": "None"},
    {"question": "Bond?", "answer": "007"},
    {"question": "Metres in a km?", "answer": "1,000"},
    {"question": "Sodium?", "answer": "NA"},
]
VALID_CSV = "question,answer\nCafé?,2\nNext?,3\n"


def read_golds(path, *overrides):
    return {text: question.gold for text, question in read_questions_by_text(path, *overrides).items()}


@pytest.mark.parametrize("compression_suffix", ["", ".gz"])
@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "CSV", "tsv", "parquet", "xlsx"])
def test_every_format_yields_the_same_questions(tmp_path, suffix, compression_suffix):
    path = write_rows(tmp_path / f"mine.{suffix}{compression_suffix}", ROWS)
    assert read_golds(path) == dict(zip((row["question"] for row in ROWS), ["None", "7", "1000", "NA"], strict=True))
    assert read_source(path).digest == read_source(write_rows(tmp_path / "mine.jsonl", ROWS)).digest


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", VALID_CSV.encode("utf-8-sig")),
        ("q.csv", VALID_CSV.encode("utf-16")),
        ("q.csv", VALID_CSV.replace(",", ";")),
        ("q.txt", VALID_CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16")),
        ("q.csv", "My quiz\n\n" + VALID_CSV),
        ("q.csv", "My quiz,\n,\n" + VALID_CSV),
        ("q.csv", '"Quiz, week 3\nfor ""all"""\nAuthor;Ana\nID;7\n' + VALID_CSV.replace(",", ";")),
        ("q.csv", "sep=:\n" + VALID_CSV.replace(",", ":")),
        ("q.csv", '\ufeff"SEP=;"\r\nMy quiz;\r\n' + VALID_CSV.replace(",", ";")),
        ("q.csv", f"```csv\n{VALID_CSV}```\n"),
        ("q.csv", VALID_CSV.replace("\n", "\r\n")),
        ("q.csv", VALID_CSV.replace("\n", "\r")),
        ("q.csv", "\n" + VALID_CSV.replace("\n", "\n\n,\n")),
        ("q.csv", ', Question ,ANSWER,\n0, "Café?", 2 ,\n1,Next?,3.0'),
        ("q.csv", "question,answer\nCafé?,2\nquestion,answer\nNext?,3\n"),
        ("q.csv", "Problem,Correct Answer,note,note\nCafé?,2,a,b\nNext?,3\n"),
        ("q.jsonl", '\ufeff{"Question":"Café?","answer":2.0,"x":NaN}\r\n\r\n\ufeff{"question":"Next?","ANSWER":3}'),
        ("q.json", '{"question":"Café?","answer":2}\n{"question":"Next?","answer":3}\n'),
        ("q.json", '{"version":1,"data":[{"question":"Café?","answer":2},{"question":"Next?","answer":3}]}'),
    ],
)
def test_file_variant_needs_no_setting(tmp_path, name, content):
    assert read_golds(write_file(tmp_path / name, content)) == {"Café?": "2", "Next?": "3"}


@pytest.mark.parametrize(
    ("content", "location", "override"),
    [
        ("Note\n" * 60 + VALID_CSV, "row 61", "data.file.header_row=61"),
        ("Café?,2\nNext?,3\n", "no question column", "data.file.column_names=[question,answer]"),
        (VALID_CSV.encode("cp1252"), "not utf-8", "data.file.encoding=cp1252"),
        (VALID_CSV.replace(",", ":"), "row 2", "data.file.delimiter=:"),
        (VALID_CSV.replace("question", "Frage"), "'Frage'", "data.columns.question=frage"),
    ],
)
def test_setting_named_in_error_fixes_it(tmp_path, content, location, override):
    path = write_file(tmp_path / "q.csv", content)
    message = read_error_message(path)
    assert str(path) in message and location in message
    assert override.partition("=")[0] in message
    assert read_golds(path, override) == {"Café?": "2", "Next?": "3"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", VALID_CSV + "Metres?,1,000\n", "row 4 has 3 cells"),
        ("q.csv", VALID_CSV + '"Open,4\nLast?,5\n', "row 4 has a stray or unclosed quote"),
        ("q.csv", "question,answer,answer\nQ?,1,2\n", "two columns named"),
        ("q.csv", "question,answer\n", "contains no questions"),
        ("q.jsonl", '{"question":"Q?","answer":1}\n{"question":"R', "line 2, column"),
        ("q.jsonl", '{"question":"Q?","answer":1,"Answer":2}', "same name but differ"),
        ("q.jsonl", '{"question":"Q?","answer":[[1,2]]}', "line 1: [1, 2] is neither text nor a number"),
        ("q.jsonl", "[" * 100_000, "nesting"),
        ("q.json", '["Q?"]', "item 1 is 'Q?', not an object"),
        ("q.parquet", VALID_CSV, "not a valid Parquet file"),
        ("q.xlsx", VALID_CSV, "not a valid xlsx workbook"),
        ("q.xls", VALID_CSV, "has an unknown format"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_file_is_rejected_with_location(tmp_path, name, content, message):
    assert message in read_error_message(write_file(tmp_path / name, content))


@pytest.mark.parametrize("content", [gzip.compress(VALID_CSV.encode())[:-12], VALID_CSV.encode()])
def test_invalid_gzip_is_rejected(tmp_path, content):
    (path := tmp_path / "q.csv.gz").write_bytes(content)
    assert "not a valid gzip file" in read_error_message(path)


def test_floats_are_read_without_rounding_noise(tmp_path):
    import pyarrow.parquet

    table = pyarrow.table({"question": ["Q?"], "answer": pyarrow.array([0.1], pyarrow.float32())})
    pyarrow.parquet.write_table(table, tmp_path / "q.parquet")
    assert read_golds(tmp_path / "q.parquet") == {"Q?": "0.1"}
    grid = [["question", "answer"], ["Sum?", 0.1 + 0.2], ["Share?", 0.07], ["Cold?", True]]
    workbook = write_workbook(tmp_path / "q.xlsx", formats={"B3": "0%"}, Sheet=grid)
    assert read_golds(workbook) == {"Sum?": "0.3", "Share?": "7%", "Cold?": "yes"}


@pytest.mark.parametrize(("value", "message"), [(datetime.date(2025, 1, 2), "date"), ("#DIV/0!", "error")])
def test_invalid_cell_is_rejected_only_in_used_column(tmp_path, value, message):
    path = write_workbook(tmp_path / "q.xlsx", Sheet=[["question", "answer", "other"], ["Half?", value, "1/2"]])
    assert f"cell B2 contains the {message}" in read_error_message(path)
    assert read_golds(path, "data.columns.answer=other") == {"Half?": "1/2"}


def test_sheet_is_inferred_or_requires_setting(tmp_path):
    first_grid, second_grid = ([["question", "answer"], [text, 1]] for text in ("One?", "Two?"))
    assert list(read_golds(write_workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], Empty=[], Quiz=first_grid))) == [
        "One?"
    ]
    ambiguous_path = write_workbook(tmp_path / "b.xlsx", One=first_grid, Two=second_grid)
    assert "sheets One, Two: set data.file.sheet" in read_error_message(ambiguous_path)
    assert list(read_golds(ambiguous_path, "data.file.sheet=Two")) == ["Two?"]


def test_title_above_workbook_header_is_skipped(tmp_path):
    path = write_workbook(tmp_path / "q.xlsx", Sheet=[["Spring quiz"], [], ["Question", "Answer"], ["One?", 1]])
    assert read_golds(path) == {"One?": "1"}
    assert "the header is in row 3" in read_source(path).notes[0]


def test_data_cell_equal_to_column_name_is_not_taken_for_header(tmp_path):
    path = write_file(tmp_path / "q.csv", "Frage,Antwort\nWort?,input\nZahl?,3\n")
    assert "no question column" in read_error_message(path, need_gold=False)


def test_header_row_overrides_header_search(tmp_path):
    path = write_file(tmp_path / "q.csv", "question,answer,note\nOld?,1,x\n\n" + VALID_CSV)
    assert read_golds(path, "data.file.header_row=4") == {"Café?": "2", "Next?": "3"}


def test_oversized_record_is_rejected(tmp_path, monkeypatch):
    long_cell_path = write_rows(tmp_path / "a.csv", [{"question": "x" * 1_000_001, "answer": 1}])
    assert "row 2: a value has 1,000,001 characters" in read_error_message(long_cell_path)
    long_gold_path = write_rows(tmp_path / "b.jsonl", [{"question": "Q?", "answer": "x" * 1001}])
    assert "data.gold_after" in read_error_message(long_gold_path)
    monkeypatch.setattr(files, "MAX_RECORD_SIZE", files.MB)
    long_line_path = write_rows(tmp_path / "c.jsonl", [ROWS[0], {"question": "x" * files.MB, "answer": 1}])
    assert "line 2 is over the limit of 1 MB" in read_error_message(long_line_path)
    monkeypatch.setattr(files, "MAX_BLANK_LINES", 10)
    assert "over 10 blank lines after line 3" in read_error_message(
        write_file(tmp_path / "d.csv", VALID_CSV + "\n" * 11)
    )


@pytest.mark.parametrize("suffix", ["jsonl.gz", "json", "csv", "parquet", "xlsx"])
def test_file_size_limit_applies_to_uncompressed_size(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(files, "MAX_FILE_SIZE", files.MB)
    path = write_rows(tmp_path / f"q.{suffix}", [{"question": f"{i}" + "x" * 30_000, "answer": 1} for i in range(40)])
    assert "exceeds the limit of 1 MB uncompressed" in read_error_message(path)


def test_excessive_compression_ratio_is_rejected(tmp_path):
    (path := tmp_path / "q.jsonl.gz").write_bytes(gzip.compress(json.dumps(ROWS[0]).encode() + b"\n" * (40 << 20), 6))
    assert "expands over 500 times" in read_error_message(path)
