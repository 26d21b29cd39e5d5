import pytest

from metamod.answers import grade
from support.sources import read_source

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "file", "size", "duplicates"),
    [
        ("gsm8k", "gsm8k_train.jsonl.gz", 7473, 0),
        ("gsm8k", "gsm8k_test.jsonl", 1319, 0),
        ("math500", "math500_test.jsonl", 500, 0),
        ("amc", "amc_train.jsonl", 83, 0),
        ("strategyqa", "strategyqa.jsonl.gz", 2290, 0),
        ("mmlu", "mmlu_test.jsonl.gz", 13937, 105),
        ("mmlu", "mmlu_validation.jsonl", 1529, 2),
    ],
)
def test_every_gold_answer_matches_itself(shared_data, name, file, size, duplicates):
    question_set = read_source(f"{name}:{shared_data / 'questions' / file}")
    assert len({question.id for question in question_set.questions}) == size
    assert question_set.dropped.get("duplicate", 0) == duplicates
    assert [
        question.gold
        for question in question_set.questions
        if not grade(f"<answer>{question.gold}</answer>", question.gold, question.kind, question.choices)
    ] == []


def test_du_log_matches_native_recording(shared_data):
    def get_content(debate):
        return debate.gold, tuple(turn.text for turns in debate.rounds for turn in turns)

    imported_debates = list(read_source(shared_data / "debates/native/du_mmlu_3_3.json"))
    native_debates = {
        get_content(debate): debate for debate in read_source(shared_data / "debates/mmlu.llama-3-8b.jsonl.gz")
    }
    assert len(imported_debates) == 5
    for debate in imported_debates:
        assert debate.fingerprint == native_debates[get_content(debate)].fingerprint


def test_public_mallm_log_is_imported(shared_data):
    debates = list(read_source(shared_data / "debates/native/mallm.json"))
    assert [debate.gold for debate in debates] == list("AABAB")
    assert {(debate.task, len(debate.debaters), len(debate.rounds)) for debate in debates} == {("strategyqa", 3, 7)}
    assert [turn.answer for turn in debates[3].rounds[1]] == list("AAB")
