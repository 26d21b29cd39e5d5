"""Layouts that reveal the correct option, and `data.shuffle_choices`."""

from collections import Counter

import pytest

from support.sources import read_source, write_rows

DISTRACTORS = {"Incorrect Answer 1": "0", "Incorrect Answer 2": "A", "Incorrect Answer 3": "3"}
NAMED_OPTIONS = "data.columns.options=[Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3]"


def write_questions(directory, columns, row_count=40, suffix="csv"):
    return write_rows(directory / f"q.{suffix}", [{"Question": f"Q{index}", **columns} for index in range(row_count)])


def count_gold_letters(path, *overrides):
    return Counter(question.gold for question in read_source(path, *overrides).questions)


@pytest.mark.parametrize(
    ("columns", "overrides"),
    [
        ({"Correct Answer": "2", **DISTRACTORS}, []),
        ({"Correct Answer": "2", **DISTRACTORS}, [NAMED_OPTIONS]),
        ({"distractor3": "3", "distractor1": "0", "distractor2": "A", "correct_answer": "2"}, []),
        ({"correct_answer": "2", "incorrect_answers": ["0", "A", "3"]}, []),
        ({"answer": "2", "foils": ["0", "A", "3", "2"]}, ["data.columns.distractors=[foils]"]),
        ({"choices": ["2", "0", "A", "3"], "answer": "2"}, ["data.choice_gold=text"]),
        ({"A": "0", "B": "A", "C": "3", "D": "2", "answer": "D"}, []),
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_revealing_layout_is_shuffled_with_its_gold(tmp_path, columns, overrides, suffix):
    path = write_questions(tmp_path, columns, suffix=suffix)
    for question in read_source(path, *overrides).questions:
        assert sorted(question.choices) == ["0", "2", "3", "A"]
        assert question.choices["ABCD".index(question.gold)] == "2"
    assert count_gold_letters(path, *overrides).keys() == set("ABCD")
    assert len(count_gold_letters(path, *overrides, "data.shuffle_choices=false")) == 1


def test_order_depends_on_seed_and_not_on_other_rows(tmp_path):
    columns = {"Correct Answer": "2", **DISTRACTORS}
    subset = read_source(write_questions(tmp_path, columns, row_count=5)).questions
    path = write_questions(tmp_path, columns)
    first, second = (read_source(path, seed=seed).in_source_order for seed in (0, 1))
    assert set(subset) < set(first)
    assert [question.id for question in first] == [question.id for question in second]
    assert [question.choices for question in first] != [question.choices for question in second]


def test_few_equal_golds_keep_their_order_unless_requested(tmp_path):
    path = write_questions(tmp_path, {"choices": list("wxyz"), "answer": "B"}, row_count=7)
    assert {question.choices for question in read_source(path).questions} == {tuple("wxyz")}
    assert len(count_gold_letters(path, "data.shuffle_choices=true")) > 1
    assert len(count_gold_letters(f"mmlu:{path}", "data.shuffle_choices=true")) > 1


def test_varied_golds_in_mixed_notations_keep_their_order(tmp_path):
    rows = [
        {"question": f"Q{index}", "choices": ["oak", "elm"], "answer": ["elm", 0][index % 2]} for index in range(40)
    ]
    assert {question.choices for question in read_source(write_rows(tmp_path / "q.jsonl", rows)).questions} == {
        ("oak", "elm")
    }


def test_options_that_refer_to_others_keep_their_meaning(tmp_path):
    path = write_questions(tmp_path, {"Correct Answer": "None of the above", **DISTRACTORS})
    assert {(question.choices[-1], question.gold) for question in read_source(path).questions} == {
        ("None of the above", "D")
    }
    choices = ("oak", "elm", "Both A and B")
    path = write_questions(tmp_path, {"choices": list(choices), "answer": "C"})
    assert {question.choices for question in read_source(path, "data.shuffle_choices=true").questions} == {choices}
