import pytest

from metamod.answers import grade
from support.jsonl import read_jsonl

# Model-labelled as incorrect labels. `benchmarks/grading.py --show` prints these rows.
MISLABELLED_LINES = {1225, 1453, 1454, 1657, 1734, 1737, 1790, 1808, 1902, 1946, 2141, 2148, 2208, 2296}


@pytest.mark.slow
def test_grades_match_all_but_the_incorrect_labels(shared_data):
    rows = dict(enumerate(read_jsonl(shared_data / "grading/responses.jsonl.gz"), 1))
    grades = {line: grade(row["response"], row["gold"], row["kind"], row["choices"]) for line, row in rows.items()}
    assert {line for line, row in rows.items() if grades[line] != row["correct"]} == MISLABELLED_LINES
