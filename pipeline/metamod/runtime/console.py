"""Messages, tables and progress bars. All go to standard error, and text is never parsed as markup."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from metamod.utils.text import escape_control_characters

_LOG_INTERVAL = 20.0  # seconds between progress lines when the output is not a terminal
_console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_incomplete_work_messages: list[str] = []


def log_message(message: str) -> None:
    _console.print(escape_control_characters(message), soft_wrap=True)


def print_table(renderable: RenderableType) -> None:
    """Print at full width, also to a log file, for which rich assumes 80 columns."""
    if _console.is_terminal or _console.quiet:
        _console.print(renderable)
    else:
        Console(stderr=True, markup=False, highlight=False, emoji=False, width=240).print(renderable)


@contextmanager
def suppress_output() -> Iterator[None]:
    _console.quiet = True
    try:
        yield
    finally:
        _console.quiet = False


def report_incomplete_work(message: str) -> None:
    """Print `message` once. The command continues, and ends with a nonzero exit code."""
    if message not in _incomplete_work_messages:
        _incomplete_work_messages.append(message)
        log_message(message)


def pop_incomplete_work() -> list[str]:
    messages = _incomplete_work_messages.copy()
    _incomplete_work_messages.clear()
    return messages


class ProgressBar:
    def __init__(self, display: Progress, label: str, total: int, completed: int) -> None:
        self._display, self._label, self._total = display, label, total
        self._task = display.add_task(label, total=total, completed=completed, note="")
        self._completed = completed
        self._first_log: tuple[float, int] | None = None  # the time and count of the first progress line
        self._start_time = self._last_log_time = time.monotonic()

    @property
    def elapsed(self) -> float:
        return max(time.monotonic() - self._start_time, 1e-9)

    def advance(self, amount: int = 1, note: str = "") -> None:
        self._completed += amount
        if _console.is_terminal:
            self._display.update(self._task, completed=self._completed, note=note)
        elif time.monotonic() - self._last_log_time > _LOG_INTERVAL:
            self._last_log_time = time.monotonic()
            log_message(f"{self._label}: {self._completed:,}/{self._total:,}{self._format_time_left()}  {note}")
            self._first_log = self._first_log or (self._last_log_time, self._completed)

    def _format_time_left(self) -> str:
        """Extrapolate from the rate since the first progress line, which excludes the time to load a model."""
        if self._first_log is None:
            return ""
        first_time, first_count = self._first_log
        seconds_per_item = (self._last_log_time - first_time) / max(self._completed - first_count, 1)
        return f", {timedelta(seconds=round(seconds_per_item * max(self._total - self._completed, 0)))} left"


@contextmanager
def track_progress(label: str, total: int, completed: int = 0) -> Iterator[ProgressBar]:
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=_console,
        transient=True,
        disable=not _console.is_terminal,
    ) as display:
        yield ProgressBar(display, label, total, completed)
