import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.sources import read_error_message, read_questions_by_text, read_source, write_file, write_rows

CITIES = ["Paris", "Rome", "None"]


def write_questions(directory, golds, **columns):
    return write_rows(
        directory / "q.jsonl",
        [{"question": f"Q{index}", "answer": gold, **columns} for index, gold in enumerate(golds)],
    )


def read_kinds_and_golds(path, *overrides):
    return [(question.kind, question.gold) for _, question in sorted(read_questions_by_text(path, *overrides).items())]


@pytest.mark.parametrize(
    ("golds", "expected"),
    [
        ([142.0, "$1,200", "−3", "1 000", "４２"], [("number", gold) for gold in ("142", "1200", "-3", "1000", "42")]),
        ([True, "No."], [("boolean", "yes"), ("boolean", "no")]),
        (["6 * 3 = 18\n#### 18"], [("number", "18")]),
        ([r"\sqrt{2}", "5", "p - q"], [("math", r"\sqrt{2}"), ("math", "5"), ("math", "p-q")]),
        (["1/2", "5", "None"], [("math", "1/2"), ("math", "5"), ("text", "None")]),
        (["Paris", "1789", "C++"], [("text", "Paris"), ("number", "1789"), ("text", "C++")]),
        (["Orrin", "(born May 2, 1994)"], [("text", "Orrin"), ("text", "(born May 2, 1994)")]),
        (["Orrin", "(1994)"], [("text", "Orrin"), ("text", "(1994)")]),
        (["12/14/1937"], [("text", "12/14/1937")]),
    ],
)
def test_kind_is_inferred(tmp_path, golds, expected):
    assert read_kinds_and_golds(write_questions(tmp_path, golds)) == expected


def test_one_unreadable_gold_is_dropped_and_reported(tmp_path):
    question_set = read_source(write_questions(tmp_path, [1, "Paris", 3]), "data.kind=number")
    assert {question.gold for question in question_set.questions} == {"1", "3"}
    assert question_set.dropped == {"unreadable gold": 1}
    assert "line 2: the gold answer 'Paris' is not of the kind number" in question_set.notes[-1]
    assert read_source(write_questions(tmp_path, ["Paris", "?", "Rome"])).dropped == {"unreadable gold": 1}
    assert len(read_source(write_questions(tmp_path, ["Paris", "?", "Rome"]), need_gold=False).questions) == 3
    assert "line 2" in read_error_message(write_questions(tmp_path, [1, "Paris", "Rome", 4]), "data.kind=number")


def test_stated_kind_overrides_inference(tmp_path):
    assert read_kinds_and_golds(write_questions(tmp_path, ["007"]), "data.kind=text") == [("text", "007")]
    assert read_kinds_and_golds(write_questions(tmp_path, [1, 0], kind="Boolean")) == [
        ("boolean", "yes"),
        ("boolean", "no"),
    ]
    assert read_kinds_and_golds(write_questions(tmp_path, [7], a=3, b=4), "data.kind=number") == [("number", "7")]
    assert "line 2: the gold answer 'Paris' is not of the kind" in read_error_message(
        write_questions(tmp_path, [1, "Paris"]), "data.kind=number"
    )


def test_decimal_comma_requires_setting(tmp_path):
    path = write_questions(tmp_path, ["0,125", "1.234,5", "1,000", "2.000"])
    assert "set data.decimal_comma=true" in read_error_message(path)
    assert "line 1: the gold answer '0,125' may be a decimal or a list" in read_error_message(
        path, "data.decimal_comma=false"
    )
    assert [gold for _, gold in read_kinds_and_golds(path, "data.decimal_comma=true")] == [
        "0.125",
        "1234.5",
        "1",
        "2000",
    ]


@pytest.mark.parametrize("gold", ["(1200)", "1200-", "#N/A"])
def test_accounting_negative_or_spreadsheet_error_is_rejected(tmp_path, gold):
    assert f"line 2: the gold answer {gold if '#' in gold else repr(gold)}" in read_error_message(
        write_questions(tmp_path, [1, gold])
    )


@pytest.mark.parametrize(
    "columns",
    [
        {"choices": CITIES},
        {"Options": '["Paris", "Rome", "None"]'},
        {"choices": str(CITIES)},
        {"choices": {"B": "Rome", "A": "Paris", "C": "None"}},
        {"choices": {"text": CITIES, "label": list("ABC")}},
        {"choices": ["A) Paris", "B) Rome", "C) None"]},
        {"A": "Paris", "B": "Rome", "C": "None", "D": ""},
        {"Option 1": "Paris", "Option 2": "Rome", "Option 3": "None"},
    ],
)
def test_choice_formats_are_parsed(tmp_path, columns):
    (question,) = read_source(write_questions(tmp_path, ["b"], **columns)).questions
    assert (question.kind, question.choices, question.gold) == ("choice", tuple(CITIES), "B")


def test_explicit_column_names_are_used(tmp_path):
    path = write_file(tmp_path / "q.csv", "Nr,Frage,opa,opb,cop,Fach\n7,Wo?,Ulm,Rom,Rom,geo\n")
    mapping = ["id=nr", "question=frage", "options=[opa,opb]", "answer=cop", "task=fach", "group=fach"]
    (question,) = read_source(path, *(f"data.columns.{pair}" for pair in mapping)).questions
    assert (question.id, question.choices, question.gold) == ("7", ("Ulm", "Rom"), "B")
    assert question.task == question.cluster == "geo"
    assert "no id column (uid)" in read_error_message(write_questions(tmp_path, [1]), "data.columns.id=uid")


@pytest.mark.parametrize(
    ("choices", "message"),
    [("Paris|Rome", "not a list"), (["Paris"], "2 to 26"), (list(range(27)), "2 to 26"), (["", "x"], "A is blank")],
)
def test_invalid_choices_are_rejected(tmp_path, choices, message):
    assert message in read_error_message(write_questions(tmp_path, ["A"], choices=choices))


@pytest.mark.parametrize(
    ("golds", "choices", "letters"),
    [
        ([1, 0], CITIES, "BA"),
        ([1, 3], CITIES, "AC"),
        (["rome", "None"], CITIES, "BC"),
        (["(B)", "Paris", "C) None"], CITIES, "BAC"),
        ([1, 10], [10, 20, 1], "CA"),
        (["A", "C"], ["B", "A", "O"], "AC"),
    ],
)
def test_choice_notation_is_inferred_from_all_rows(tmp_path, golds, choices, letters):
    assert (
        "".join(gold for _, gold in read_kinds_and_golds(write_questions(tmp_path, golds, choices=choices))) == letters
    )


def test_ambiguous_choice_gold_requires_setting(tmp_path):
    path = write_questions(tmp_path, [1], choices=[5, 3, 1])
    message = read_error_message(path)
    assert "line 1" in message and "data.choice_gold=index0 or index1 or text" in message
    assert [
        read_kinds_and_golds(path, f"data.choice_gold={notation}")[0][1] for notation in ("index0", "index1", "text")
    ] == ["B", "A", "C"]
    assert "names none of the choices" in read_error_message(
        write_questions(tmp_path, [0], choices=CITIES), "data.choice_gold=index1"
    )
    assert "names none of the choices" in read_error_message(write_questions(tmp_path, ["A or B"], choices=CITIES))


def test_gold_is_required_unless_need_gold_is_false(tmp_path):
    no_gold_path = write_file(tmp_path / "bare.csv", 'question\n"Why, then?"\n')
    assert "no answer column" in read_error_message(no_gold_path)
    assert read_questions_by_text(no_gold_path, need_gold=False)["Why, then?"].gold is None
    partial_gold_path = write_questions(tmp_path, [0, None, float("nan")])
    assert "line 2: there is no gold answer" in read_error_message(partial_gold_path)
    assert {question.gold for question in read_source(partial_gold_path, need_gold=False).questions} == {"0", None}


def test_ids_are_stable_when_file_is_edited(tmp_path):
    rows = [{"question": f"Q{index}", "answer": index} for index in range(5)]
    before = read_source(write_rows(tmp_path / "q.csv", rows))
    edited = [{"question": "New", "answer": 1}, *rows[:0:-1], {"question": "Q0", "answer": 9}]
    after = read_source(write_rows(tmp_path / "q.csv", edited))
    assert [question.id for question in before.questions] == [
        question.id for question in after.questions if question.text != "New"
    ]
    assert before.digest != after.digest
    assert before.digest == read_source(write_rows(tmp_path / "q.csv", rows[::-1])).digest


def test_shared_ids_are_made_unique_and_duplicates_dropped(tmp_path):
    rows = [{"id": name, "question": text, "answer": 1} for name, text in ["1A", "1B", "2C", "2C"]]
    question_set = read_source(write_rows(tmp_path / "q.csv", rows))
    ids = {question.text: question.id for question in question_set.questions}
    assert len(set(ids.values())) == 3 and ids["C"] == "2" and ids["A"].startswith("1~")
    assert question_set.dropped == {"duplicate": 1}
    assert read_source(write_rows(tmp_path / "q.csv", rows[::-1])).questions == question_set.questions


def test_larger_limit_extends_smaller_one(tmp_path):
    path = write_questions(tmp_path, range(30))
    small, large, unlimited = read_source(path, "data.limit=3"), read_source(path, "data.limit=10"), read_source(path)
    assert small.questions == unlimited.questions[:3] and large.questions == unlimited.questions[:10]
    assert small.digest == unlimited.digest == read_source(path, seed=1).digest
    assert read_source(path, "data.limit=10", seed=1).questions != large.questions


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl"])
@settings(max_examples=15)
@given(st.sets(st.text(st.characters(exclude_characters="\r", exclude_categories=["Cs"])), min_size=1, max_size=4))
def test_question_text_round_trips(tmp_path_factory, suffix, texts):
    texts = {f"<{text}>" for text in texts}
    path = write_rows(
        tmp_path_factory.getbasetemp() / f"any.{suffix}", [{"question": text, "answer": 1} for text in texts]
    )
    assert set(read_questions_by_text(path)) == texts
