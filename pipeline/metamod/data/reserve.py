"""Withholds a fraction of the training questions from all fitting, so that `target_accuracy` can be tested on them."""

import dataclasses
from collections.abc import Iterator
from random import Random

from metamod.records import Debate, Recording
from metamod.utils.hashing import derive_seed


def remove_reserved_questions(recording: Recording, fraction: float | None, seed: int) -> Recording:
    """Return `recording` with the same digest, so a stage's key must include `fraction`.

    A question's assignment depends only on its cluster and `seed`, so it is the same in every source.
    """
    if fraction is None:
        return recording

    def read_debates() -> Iterator[Debate]:
        return (
            debate for debate in recording if Random(derive_seed(seed, "reserved", debate.cluster)).random() >= fraction
        )

    return dataclasses.replace(recording, read=read_debates, size=sum(1 for _ in read_debates()))
