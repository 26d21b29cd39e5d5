"""Columns that change what debaters are asked."""

import pytest

from support.jsonl import read_jsonl
from support.sources import read_questions_by_text, write_file, write_rows


def build_single_turn_overrides(server):
    return [*server.overrides(), "debate.n=1", "debate.rounds=1"]


def test_passage_precedes_question(metamod, server, tmp_path):
    (path := tmp_path / "cats.csv").write_text("passage,question,answer\nTom has 3 cats.,How many has he?,3\n")
    metamod("rollout", f"data.test={path}", *build_single_turn_overrides(server))
    assert server.prompts[0].startswith("Tom has 3 cats.\n\nHow many has he?")


def test_question_file_with_criterion_column_requires_answer_setting(metamod, server, tmp_path):
    (path := tmp_path / "quiz.csv").write_text("question,answer,quality\nWhat is 1 + 2?,3,4\n")
    job = "rollout", f"data.test={path}", *build_single_turn_overrides(server)
    assert "data.columns.answer=answer" in metamod(*job, code=1).err
    metamod(*job, "data.columns.answer=answer")
    assert server.prompts[0].startswith("What is 1 + 2?")


def test_ask_preserves_file_order_and_reports_limit(metamod, server, tmp_path):
    (path := tmp_path / "sums.csv").write_text("id,question\n" + "".join(f"{n},What is {n} + 1?\n" for n in range(9)))
    result = metamod("ask", "--file", path, "policy=vote", "data.limit=7", *build_single_turn_overrides(server))
    ids = [answer["id"] for answer in read_jsonl(result.directory / "answers.jsonl")]
    assert len(ids) == 7 and ids == sorted(ids)
    assert "left out 2 (over data.limit)" in result.err


def test_input_column_precedes_instruction(tmp_path):
    path = write_file(tmp_path / "q.csv", "instruction,input,answer\nAdd them.,1 and 2,3\nWhat is 2 + 2?,,4\n")
    assert read_questions_by_text(path).keys() == {"1 and 2\n\nAdd them.", "What is 2 + 2?"}


def test_choices_in_numpy_syntax_are_parsed(tmp_path):
    row = {"question": "Where?", "choices": """['Paris' "L'Aquila"\n 'Rome, Italy']""", "answer": "B"}
    assert read_questions_by_text(write_rows(tmp_path / "q.csv", [row]))["Where?"].choices == (
        "Paris",
        "L'Aquila",
        "Rome, Italy",
    )


@pytest.mark.parametrize(("name", "delimiter"), [("q.tsv", "\t"), ("q.csv", ";")])
def test_comma_in_column_name_is_not_inferred_as_delimiter(tmp_path, name, delimiter):
    path = write_file(tmp_path / name, "question|answer|Notes, if any\nOne, two?|3|\n".replace("|", delimiter))
    assert read_questions_by_text(path)["One, two?"].gold == "3"
