"""Locates the header in the grid of a delimited file or a workbook, and maps the cells to its column names."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from metamod.data.cells import InvalidCell, RowSource, SourceRow, get_column_key, is_blank
from metamod.errors import UserError
from metamod.settings.data import FileSettings

HEADER_SEARCH_ROWS = 50

GridRow = tuple[int, Sequence[Any]]  # the row number that a spreadsheet shows, and the cells


class HeaderNames(NamedTuple):
    """Column keys by which a header is recognised. It has one of `required`, and may have any of `known`."""

    required: frozenset[str]
    known: frozenset[str]


NO_HEADER_NAMES = HeaderNames(frozenset(), frozenset())


def count_filled_cells(cells: Sequence[Any]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def find_header_row(grid: Iterable[GridRow], names: HeaderNames, settings: FileSettings) -> int | None:
    """Return the number of the first row that names the expected columns, or None.

    A data cell may happen to equal a column name, so a single match counts only below rows that look like titles.
    """
    title_width = 0
    for number, cells in islice(grid, HEADER_SEARCH_ROWS):
        keys = {get_column_key(cell) for cell in cells if isinstance(cell, str)}
        width = count_filled_cells(cells)
        follows_titles = title_width < max(width, 2) and not settings.column_names
        if keys & names.required and (len(keys & names.known) > 1 or follows_titles):
            return number
        title_width = max(title_width, width)
    return None


def build_row_source(
    grid: Iterable[GridRow], path: Path, settings: FileSettings, header_row: int | None, delimiter: str | None = None
) -> RowSource:
    """Name the cells of `grid` by its first row, or by `settings.column_names` if no `header_row` was recognised."""
    column_names = None if header_row else settings.column_names
    notes: tuple[str, ...] = ()
    if column_names:
        notes = (f"no header found, so the columns are taken to be {', '.join(column_names)}",)
    elif header_row and header_row > settings.header_row:
        notes = (f"the header is in row {header_row}, and the rows above it are skipped",)
    return RowSource(_name_cells(grid, path, column_names), is_table=True, delimiter=delimiter, notes=notes)


def _name_cells(grid: Iterable[GridRow], path: Path, column_names: Sequence[str] | None) -> Iterator[SourceRow]:
    rows = ((number, cells) for number, cells in grid if not all(map(is_blank, cells)))
    header_row, header = (None, column_names) if column_names else next(rows, (1, []))
    names = [f"column {index}" if is_blank(name) else str(name).strip() for index, name in enumerate(header, 1)]
    blank_cells = dict.fromkeys(names)
    duplicate_cells = {
        name: InvalidCell(f"the header has two columns named {name}: rename one")
        for name, count in Counter(names).items()
        if count > 1
    }
    for number, cells in rows:
        if len(cells) > len(names) and count_filled_cells(cells[len(names) :]):
            expected = f"the header in row {header_row} has" if header_row else "data.file.column_names has"
            raise UserError(
                f"{path}, row {number} has {len(cells)} cells, but {expected} {len(names)}: name every column, "
                "quote cells that contain the delimiter, or set data.file.delimiter or data.file.header_row"
            )
        if cells != header and cells != ["```"]:  # concatenated files repeat the header; chat models add a code fence
            named_cells = dict(zip(names, cells, strict=False))
            yield SourceRow(f"{path}, row {number}", blank_cells | named_cells | duplicate_cells)
