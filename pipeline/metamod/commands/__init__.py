"""The commands. Module `NAME` defines `run_NAME`, which updates the earlier stages and returns its output directory."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path


def import_command(name: str) -> Callable[..., Path | None]:
    """Return `run_<name>`. The import is deferred, so that a command loads only its own dependencies."""
    run_command: Callable[..., Path | None] = getattr(import_module(f"metamod.commands.{name}"), f"run_{name}")
    return run_command
