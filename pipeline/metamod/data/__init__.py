"""Reads benchmarks, users' files and other tools' logs into records."""

from metamod.data.debates import decode_debate
from metamod.data.sources import open_source

__all__ = ["decode_debate", "open_source"]
