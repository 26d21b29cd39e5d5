"""Writes small sources and opens them."""

import csv
import gzip
import io
import json
from functools import cache

import pytest

from metamod.data import open_source
from metamod.errors import UserError
from metamod.settings.load import load_settings


@cache
def load_data_settings(*overrides):
    return load_settings(overrides).data


def read_source(source, *overrides, split="test", seed=0, **options):
    return open_source(str(source), split, load_data_settings(*overrides), seed, **options)


def read_questions_by_text(source, *overrides, **options):
    return {question.text: question for question in read_source(source, *overrides, **options).questions}


def read_error_message(source, *overrides, **options):
    with pytest.raises(UserError) as error:
        read_source(source, *overrides, **options)
    assert "\n" not in str(error.value)
    return str(error.value)


def write_file(path, content):
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
    return path


def write_rows(path, rows):
    """Write `rows` in the format of the suffix of `path`."""
    grid = [list(rows[0]), *(list(row.values()) for row in rows)]
    match path.name.lower().removesuffix(".gz").rpartition(".")[2]:
        case "jsonl":
            return write_file(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
        case "json":
            return write_file(path, json.dumps(rows, indent=1))
        case "csv" | "tsv" as name:
            csv.writer(text := io.StringIO(), delimiter="," if name == "csv" else "\t").writerows(grid)
            return write_file(path, text.getvalue())
        case "xlsx":
            return write_workbook(path, Sheet=grid)
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), content := io.BytesIO())
    return write_file(path, content.getvalue())


def write_workbook(path, formats=None, **sheets):
    import openpyxl

    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, grid in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in grid:
            sheet.append(row)
        for cell, number_format in (formats or {}).items():
            sheet[cell].number_format = number_format
    workbook.save(content := io.BytesIO())
    return write_file(path, content.getvalue())
