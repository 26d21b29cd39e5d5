"""Column layouts: every part of a question reaches the debaters, and nothing else does."""

import re
import shlex

import pytest

from support.sources import read_error_message, read_questions_by_text, read_source, write_file, write_rows

STORY = "Ana has 3 figs and buys 4."


def get_hinted_overrides(message):
    return [word.rstrip(",") for word in shlex.split(message.rpartition(": set ")[2]) if re.match(r"data\..*=", word)]


def get_gold_option(question):
    return question.choices["ABCD".index(question.gold)]


@pytest.mark.parametrize("name", ["Body", "story", "Paragraph", "article", "premise"])
def test_story_column_precedes_question(tmp_path, name):
    path = write_rows(tmp_path / "q.json", [{"ID": "s0", "Question": "How many?", "Answer": 7.0, name: STORY}])
    assert list(read_questions_by_text(path)) == [f"{STORY}\n\nHow many?"]
    assert list(read_questions_by_text(path, "data.columns.context=null")) == ["How many?"]
    assert list(read_questions_by_text(path, f"data.columns.ignore={name}")) == ["How many?"]


def test_all_context_columns_are_used_except_copies(tmp_path):
    row = {"instruction": "Count.", "context": STORY, "passage": STORY, "question": "How many?", "answer": 7}
    row["input"] = f"Read: {STORY} Q: How many? A:"
    assert list(read_questions_by_text(write_rows(tmp_path / "q.csv", [row]))) == [f"{STORY}\n\nCount.\n\nHow many?"]


@pytest.mark.parametrize(
    ("content", "expected_start"),
    [
        (f"Die Geschichte,question,answer\n{STORY},How many?,7", STORY),
        (f"facts,question,answer\n{STORY},How many?,7", STORY),
        (f"question,$(setup),answer\nHow many?,{STORY},7", STORY),
        (f"question,answer,info\nHow many has she?,7,{STORY}", STORY),
        ("question,answer,info\nWho wins in the story?,Ana,Ana beats Bo at chess.", "Ana beats"),
        ("question,answer,body\nHow many?,3,Ana has 3 figs", "Ana has"),
        ("question,answer,code\nWhat is printed?,2,print(1 + 1)", "print"),
        ("problem,question,answer\nAna has 3 figs,How many?,3", "Ana has"),
        ("question,answer,word\nHow many letters?,3,fig\nHow many letters?,4,plum", "fig"),
        ("question,answer,image\nWhich shape?,circle,shape.png", "shape.png"),
        ("材料,question,answer\n小明有三个苹果。,他有几个？,3", "小明"),
    ],
)
def test_likely_question_part_is_rejected_and_both_hints_work(tmp_path, content, expected_start):
    path = write_file(tmp_path / "q.csv", content)
    context_override, ignore_override = get_hinted_overrides(read_error_message(path))
    assert min(read_questions_by_text(path, context_override)).startswith(expected_start)
    assert not any("\n" in text for text in read_questions_by_text(path, ignore_override))


@pytest.mark.parametrize(
    "columns",
    [
        {"explanation": "Add 3 and 4 to get it."},
        {"Worked Solution": "Add 3 and 4 to get it."},
        {"Pre-Revision Question": "What is three plus four? Say it."},
        {"question_concat": "Answer this. What is 3 + 4?"},
        {"description": "founder and first ruler of an empire"},
        {"scenario": "shopping", "paragraph": 3, "code": "M-17", "has_image": False},
        {"notes": "Check this one again.", "source": "Smith, J. (2020). Sums for all."},
        {"prediction_1": 7, "prediction_2": 8},
        {"x1": 3, "x2": 4},
        {"wrong_answer": 8},
        {"tags": ["sums", "easy"], "facts": ["Three is odd.", "Four is even."]},
        {"body": "", "image": None},
    ],
)
@pytest.mark.parametrize("is_first", [True, False])
def test_metadata_column_changes_nothing(tmp_path, columns, is_first):
    row = {"question": "What is 3 + 4?", "answer": 7}
    expected = read_source(write_rows(tmp_path / "q.jsonl", [row]))
    actual = read_source(write_rows(tmp_path / "q.jsonl", [columns | row if is_first else row | columns]))
    assert (actual.questions, actual.digest) == (expected.questions, expected.digest)


def test_unknown_prose_column_after_answer_is_ignored(tmp_path):
    path = write_file(
        tmp_path / "q.csv", "question,answer,Begründung\nLegs of a spider?,8,It has 4 pairs and so 8 legs.\n"
    )
    assert list(read_questions_by_text(path)) == ["Legs of a spider?"]


@pytest.mark.parametrize("command", [("rollout", "data.test={}"), ("ask", "--file", "{}", "policy=vote")])
def test_used_and_ignored_columns_are_printed(metamod, server, tmp_path, command):
    path = write_file(tmp_path / "q.csv", f"ID,Body,Question,Answer,Type\n1,{STORY},How many?,7,Addition\n")
    arguments = [argument.format(path) for argument in command]
    output = metamod(*arguments, *server.overrides(), "debate.n=1", "debate.rounds=1").err
    assert "columns used: question='Question', answer='Answer', id='ID', context='Body'; ignored: 'Type'" in output
    assert server.prompts[0].startswith(f"{STORY}\n\nHow many?")


@pytest.mark.parametrize("names", ["opt_a,opt_b,opt_c", "opa,opb,opc", "(A),(B),(C)", "ans0,ans1,ans2"])
def test_option_series_is_recognised(tmp_path, names):
    (question,) = read_source(write_file(tmp_path / "q.csv", f"question,{names},answer\nPrime?,21,23,25,B\n")).questions
    assert (question.choices, question.gold) == (("21", "23", "25"), "B")


@pytest.mark.parametrize("names", ["Antwort A,Antwort B", "x1,x2", "left,right"])
@pytest.mark.parametrize("golds", [("B", "A"), ("b", "a"), ("oak", "eel")])
def test_unknown_option_columns_are_rejected_and_hint_works(tmp_path, names, golds):
    path = write_file(
        tmp_path / "q.csv", f"question,{names},answer\nTree?,cod,oak,{golds[0]}\nFish?,eel,elm,{golds[1]}\n"
    )
    questions = read_questions_by_text(path, get_hinted_overrides(read_error_message(path))[0])
    assert {text: get_gold_option(question) for text, question in questions.items()} == {"Tree?": "oak", "Fish?": "eel"}


def test_unknown_option_series_is_rejected_with_indices_or_without_gold(tmp_path):
    path = write_file(tmp_path / "q.csv", "question,ending0,ending1,ending2,label\nTree?,cod,oak,tin,1\n")
    assert "data.columns.options=[ending0,ending1,ending2]" in read_error_message(path)
    assert "data.columns.options=[ending0" in read_error_message(path, "data.columns.answer=null", need_gold=False)
    assert read_questions_by_text(path, "data.columns.options=[]")["Tree?"].kind == "number"


def test_unknown_list_of_options_is_rejected_and_hint_works(tmp_path):
    path = write_rows(tmp_path / "q.jsonl", [{"question": "Tree?", "candidates": ["cod", "oak"], "answer": "oak"}])
    assert read_questions_by_text(path, get_hinted_overrides(read_error_message(path))[0])["Tree?"].choices == (
        "cod",
        "oak",
    )


def test_choice_question_without_options_is_rejected(tmp_path):
    path = write_file(tmp_path / "q.csv", "question,answer\nWhich vitamin prevents scurvy?,C\n")
    assert "row 2: this choice question has no options" in read_error_message(path)
    assert "data.columns.options" in read_error_message(path, "data.kind=choice")
    assert read_source(path, "data.kind=text").questions[0].gold == "C"


@pytest.mark.parametrize("options", ["(A) cod (B) oak", "\nA. cod\nB. oak", "a) cod b) oak", "Ａ．鱼Ｂ．树"])
def test_options_in_question_text_suffice(tmp_path, options):
    row = {"question": f"Tree? {options}", "answer": "(B)", "week": 3, "room": "north"}
    (question,) = read_source(write_rows(tmp_path / "q.csv", [row])).questions
    assert (question.kind, question.choices, question.gold) == ("choice", None, "B")
