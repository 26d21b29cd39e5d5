"""Reads rows from an xlsx workbook."""

import io
import warnings
from decimal import Decimal
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from metamod.data import files
from metamod.data.cells import InvalidCell, RowSource, is_blank
from metamod.data.tables import GridRow, HeaderNames, build_row_source, count_filled_cells, find_header_row
from metamod.errors import UserError
from metamod.settings.data import FileSettings


def open_workbook(path: Path, settings: FileSettings, header_names: HeaderNames) -> RowSource:
    grids = {title: grid for title, grid in _read_grids(path).items() if grid}
    if settings.sheet is None:  # skip sheets of notes, which have one column
        titles = [title for title, grid in grids.items() if any(count_filled_cells(cells) > 1 for _, cells in grid)]
        titles = titles or list(grids)
    else:
        titles = [title for title in grids if title == str(settings.sheet)]
    if grids and len(titles) != 1:
        raise UserError(f"{path} has the sheets {', '.join(grids)}: set data.file.sheet to one of them")
    grid = [row for title in titles for row in grids[title] if row[0] >= settings.header_row]
    header_row = find_header_row(grid, header_names, settings)
    rows = (row for row in grid if row[0] >= (header_row or 0))
    return build_row_source(rows, path, settings, header_row)


def _read_grids(path: Path) -> dict[str, list[GridRow]]:
    import openpyxl

    with files.open_bytes(path) as file:
        content = io.BytesIO(files.read_all(file, path))
    try:
        files.validate_size(sum(part.file_size for part in ZipFile(content).infolist()), path)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read here
            workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
            return {sheet.title: _read_grid(sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"}
    except (BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{path} is not a valid xlsx workbook ({error}): save it again, with no password") from None


def _read_grid(sheet: Any) -> list[GridRow]:
    sheet.reset_dimensions()  # some programs write wrong dimensions, to which openpyxl would truncate
    rows = ((number, [_read_cell(cell) for cell in row]) for number, row in enumerate(sheet.iter_rows(), 1))
    return [(number, cells) for number, cells in rows if not all(map(is_blank, cells))]


def _read_cell(cell: Any) -> object:
    if cell.value is None:
        return None
    if cell.data_type == "e":
        return InvalidCell(f"cell {cell.coordinate} contains the error {cell.value}: fix its formula")
    if cell.is_date:
        return InvalidCell(
            f"cell {cell.coordinate} contains the date or time {cell.value}, to which spreadsheets convert 1/2 or "
            "3:4: format the column as text and enter the value again"
        )
    if cell.data_type != "n":
        return cell.value
    number = Decimal(f"{cell.value:.15g}")  # the digits that a spreadsheet shows
    if cell.number_format.endswith("%"):
        return f"{(number * 100).normalize():f}%"
    return cell.value if isinstance(cell.value, int) else float(number)
