"""The schema of results.json."""

from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from metamod.errors import UserError
from metamod.evaluation.replay import Cell

RESULTS_FILE_NAME = "results.json"
ResultRow = dict[str, Any]

BEST_BASELINE = "best baseline"  # these three, "better" and "worse" are the stored values of a row's `verdict`
NOT_SIGNIFICANT = "within noise"
ORACLE_UPPER_BOUND = "uses the gold"

get_row_cell = itemgetter("task", "backbone", "n")


class ResultSection(NamedTuple):
    """The rows that were measured on the same debates."""

    title: str
    rows: list[ResultRow]


class Results(msgspec.Struct, kw_only=True):
    rows: list[ResultRow]  # one for each policy in each cell
    overall: list[ResultRow]  # all cells pooled, where there are several
    cells: list[ResultRow]  # each cell's counts of debates, replies and tokens, and of excluded debates
    moderators: dict[str, str]
    notes: list[str]

    @classmethod
    def load(cls, stage_directory: Path) -> Results:
        path = stage_directory / RESULTS_FILE_NAME
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except FileNotFoundError, msgspec.DecodeError:
            raise UserError(f"{path} is missing or corrupt: delete its directory and rerun the command") from None

    def split_into_sections(self) -> list[ResultSection]:
        sections = [ResultSection(Cell(*cell).title, list(rows)) for cell, rows in groupby(self.rows, get_row_cell)]
        if self.overall:
            cell_count = sum(bool(cell.get("debates") or cell.get("failed")) for cell in self.cells)
            sections.append(ResultSection(f"All {cell_count} cells together", self.overall))
        return sections
