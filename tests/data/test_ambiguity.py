"""Numbers that depend on the locale, and fractions that a spreadsheet converted to dates."""

import pytest

from support.sources import read_error_message, read_source, write_file


def write_table(directory, golds, delimiter=",", question="How much"):
    lines = [f'{question} {index}?{delimiter}"{gold}"' for index, gold in enumerate(golds)]
    return write_file(directory / "q.csv", "\n".join([f"question{delimiter}answer", *lines]))


def read_golds(path, *overrides):
    return [question.gold for question in read_source(path, *overrides).in_source_order]


@pytest.mark.parametrize(
    ("golds", "delimiter", "decimal_comma_golds", "english_golds"),
    [
        (["1.000", "1,125"], ";", ["1000", "1.125"], ["1", "1125"]),
        (["1,125", "7"], ";", ["1.125", "7"], ["1125", "7"]),
        (["2.500", "1,125"], "\t", ["2500", "1.125"], ["2.5", "1125"]),
        (["12.000"], ",", ["12000"], ["12"]),
    ],
)
def test_ambiguous_number_requires_decimal_comma(tmp_path, golds, delimiter, decimal_comma_golds, english_golds):
    path = write_table(tmp_path, golds, delimiter)
    assert f"row 2: the gold answer '{golds[0]}' is ambiguous: set data.decimal_comma" in read_error_message(path)
    assert read_golds(path, "data.decimal_comma=true") == decimal_comma_golds
    assert read_golds(path, "data.decimal_comma=false") == english_golds


def test_decimal_comma_among_fractions_is_not_read_as_list(tmp_path):
    assert "data.decimal_comma" in read_error_message(write_table(tmp_path, ["1/2", "2,5", "1/3"], ";"))


@pytest.mark.parametrize(
    ("golds", "delimiter", "expected"),
    [
        (["1,125", "3.142"], ",", ["1125", "3.142"]),
        (["1.000", "2.5"], ",", ["1", "2.5"]),
        (["1,125", "0.125"], ";", ["1125", "0.125"]),
        (["1,125", "1,000,000"], ";", ["1125", "1000000"]),
    ],
)
def test_english_numbers_need_no_setting(tmp_path, golds, delimiter, expected):
    assert read_golds(write_table(tmp_path, golds, delimiter)) == expected


@pytest.mark.parametrize(
    "date",
    ["2-Jan", "04-Jan", "Jan-32", "03. Mrz", "1月2日", "1/2/2025", "01.02.2025", "2025-01-02 00:00:00", "03:04:00"],
)
def test_converted_fraction_is_rejected(tmp_path, date):
    path = write_table(tmp_path, ["3", date])
    assert f"row 3: '{date}' is a date or time" in read_error_message(path)
    assert read_golds(path, "data.kind=text") == ["3", date]


def test_converted_option_is_rejected(tmp_path):
    assert "'2-Jan' is a date" in read_error_message(
        write_file(tmp_path / "q.csv", "question,A,B,answer\nHalf?,2-Jan,2,A\n")
    )


@pytest.mark.parametrize(
    ("golds", "question"), [(["4-Jul", "3"], "When is holiday"), (["1969-07-20", "Paris", "Rome"], "Fact")]
)
def test_intended_date_is_accepted(tmp_path, golds, question):
    assert read_golds(write_table(tmp_path, golds, question=question)) == golds
