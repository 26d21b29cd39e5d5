"""The demo's task: additions on which a very small model has an accuracy of about 50%."""

from itertools import product

from metamod.records import Question
from metamod.utils.hashing import derive_seed

_TERMS = range(2, 40)
_TEST_MODULUS = 4


def generate_sums(split: str) -> list[Question]:
    """Return the questions of `split`. The unordered pair selects the split, so a + b and b + a share one."""
    return [
        Question(id=f"{a}+{b}", task="sums", kind="number", text=f"What is {a} + {b}?", gold=str(a + b))
        for a, b in product(_TERMS, repeat=2)
        if (derive_seed(sorted((a, b))) % _TEST_MODULUS == 0) == (split == "test")
    ]
