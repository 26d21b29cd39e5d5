"""Reads rows from CSV, TSV and Excel's tab-delimited text."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from metamod.data import files
from metamod.data.cells import RowSource
from metamod.data.tables import HEADER_SEARCH_ROWS, GridRow, HeaderNames, build_row_source, find_header_row
from metamod.errors import UserError
from metamod.settings.data import FileSettings

_SEPARATOR_LINE = re.compile(r'"?sep=(.)', re.IGNORECASE)  # Excel's declaration of the delimiter


def open_delimited_table(path: Path, settings: FileSettings, header_names: HeaderNames) -> RowSource:
    csv.field_size_limit(files.MAX_RECORD_SIZE)
    with files.open_text(path, settings.encoding) as file:
        lines = islice(files.read_lines(file, path), settings.header_row - 1, None)
        head = dict(islice(((number, line) for number, line in lines if not line.isspace()), HEADER_SEARCH_ROWS))
    delimiter = settings.delimiter
    if head and (separator_line := _SEPARATOR_LINE.match(head[min(head)])):
        delimiter = delimiter or separator_line[1]
        del head[min(head)]
    # A title need not contain the table's delimiter, so each candidate for the header is split at its own.
    grid = ((number, _split_record([line], delimiter or _infer_delimiter(line, path))) for number, line in head.items())
    header_row = find_header_row(grid, header_names, settings)
    first_row = header_row or min(head, default=None)
    if first_row is None:
        return RowSource(iter(()))
    if not delimiter and not header_row and settings.column_names:
        delimiter = _find_delimiter_by_width(list(head.values()), len(settings.column_names))
    delimiter = delimiter or _infer_delimiter(head[first_row], path)
    return build_row_source(_read_grid(path, settings, first_row, delimiter), path, settings, header_row, delimiter)


def _read_grid(path: Path, settings: FileSettings, first_row: int, delimiter: str) -> Iterator[GridRow]:
    with files.open_text(path, settings.encoding) as file:
        lines = (line for _, line in islice(files.read_lines(file, path), first_row - 1, None))
        number = first_row
        try:
            for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
                yield number, cells
                number += 1
        except csv.Error as error:
            raise UserError(
                f'{path}, row {number} has a stray or unclosed quote ({error}): quote the cell and write " as "" in it'
            ) from None


def _split_record(lines: Iterable[str], delimiter: str) -> list[str]:
    """Return the cells of the first record in `lines`, tolerating an unclosed quote."""
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    except ValueError:
        raise UserError(f"{delimiter!r} cannot be a delimiter: set data.file.delimiter to another character") from None


def _infer_delimiter(header: str, path: Path) -> str:
    """Return the delimiter of `header`. `csv.Sniffer` would select a comma that occurs in a column name."""
    unquoted = "".join(header.split('"')[::2])
    candidates = "\t", max(";,", key=unquoted.count), "|"
    default = "," if files.get_suffix(path) == ".csv" else "\t"
    return next((delimiter for delimiter in candidates if delimiter in unquoted), default)


def _find_delimiter_by_width(lines: Sequence[str], column_count: int) -> str | None:
    """Return the delimiter that splits the first record into `column_count` cells. Its text may contain the others."""
    return next((delimiter for delimiter in "\t,;|" if len(_split_record(lines, delimiter)) == column_count), None)
