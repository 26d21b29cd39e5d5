"""Dotted keys of nested mappings and lists."""

from collections.abc import Iterator
from typing import Any


def iterate_entries(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every node below `tree` with its dotted key. List items are keyed by index."""
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield f"{prefix}{key}", value
        if isinstance(value, dict | list | tuple):
            yield from iterate_entries(value, f"{prefix}{key}.")


def iterate_leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the scalars and empty containers below `tree` with their dotted keys."""
    for key, value in iterate_entries(tree, prefix):
        if not (value and isinstance(value, dict | list | tuple)):
            yield key, value


def is_within(key: str, *sections: str) -> bool:
    """Return whether `key` is one of `sections` or nested in one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)
