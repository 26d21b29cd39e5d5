"""Hashes that are the same in every process and release, for directory names, fingerprints and seeds."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import xxhash

_encode = msgspec.json.Encoder(order="deterministic").encode


def compute_digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(_encode(parts))


def compute_streaming_digest(*parts: object) -> str:
    """Return `compute_digest(*parts)`, with each iterator in `parts` hashed as a list but never held in memory."""
    hasher = xxhash.xxh3_64()

    def hash_array(values: Iterable[object]) -> None:
        hasher.update(b"[")
        for index, value in enumerate(values):
            hasher.update(b"," if index else b"")
            if isinstance(value, Iterator):
                hash_array(value)
            else:
                hasher.update(_encode(value))
        hasher.update(b"]")

    hash_array(parts)
    return hasher.hexdigest()


def derive_seed(*parts: object) -> int:
    """Return a 31-bit seed, as some servers accept only a signed 32-bit integer."""
    return xxhash.xxh3_64_intdigest(_encode(parts)) >> 33


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
