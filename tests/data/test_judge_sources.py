"""Public datasets and users' files of items to judge."""

import json
from collections import Counter
from functools import cache

import pytest
from msgspec.structs import replace

from metamod.answers.verdicts import parse_sections
from metamod.data.readers import read_rows
from metamod.errors import UserError
from metamod.rollout import open_sources
from metamod.settings.load import load_settings
from support.jsonl import write_jsonl


@cache
def load_cached_settings(*overrides):
    return load_settings(overrides)


def read_questions(source, *overrides, split="test", judging=True):
    settings = load_cached_settings(*overrides)
    settings = replace(settings, data=replace(settings.data, **{split: (str(source),)}))
    (question_set,) = open_sources(settings, split, judging)
    return sorted(
        question_set.questions, key=lambda question: question.item and (question.item.row, question.item.swapped)
    )


@pytest.fixture
def write_table(tmp_path):
    def write_lines(*lines):
        (path := tmp_path / "own.csv").write_text("\n".join(lines), encoding="utf-8")
        return path

    return write_lines


@pytest.fixture
def summeval(tmp_path):
    scores = {"relevance": [1, 5], "coherence": [7 / 3, 8 / 3], "fluency": [5, 5], "consistency": [3, 4]}
    articles = [
        {"id": f"a{n}", "text": f"Article {n}.", "machine_summaries": ["One.", "Two."], **scores} for n in range(6)
    ]
    return write_jsonl(tmp_path / "copy.jsonl", articles)


def test_summeval_yields_one_question_per_summary_and_criterion(summeval):
    questions = read_questions(f"summeval:{summeval}")
    assert len(questions) == 48 and len({question.cluster for question in questions}) == 6
    coherence = [question for question in questions if question.task == "summeval/coherence"][:2]
    assert [(question.id, question.gold, question.item.rating) for question in coherence] == [
        ("a0-0/coherence", "2", 7 / 3),
        ("a0-1/coherence", "3", 8 / 3),
    ]
    assert parse_sections(coherence[1].text) == {"source": "Article 0.", "text": "Two."}
    assert len(read_questions(f"summeval:{summeval}", "data.limit=3")) == 12
    assert len(read_questions(summeval, judging=False)) == 48  # detected by its columns


def test_dataset_name_loads_its_only_hub_split(summeval, monkeypatch):
    requests = []

    def read_hub_rows(name, hub, split):
        requests.append((hub.path, split))
        return read_rows(summeval, load_cached_settings().data.file)

    monkeypatch.setattr("metamod.data.sources.read_hub_rows", read_hub_rows)
    assert len(read_questions("summeval", split="train")) == 48 and requests == [("mteb/summeval", "test")]


def test_source_in_train_and_test_is_split_by_article(summeval):
    source = f"summeval:{summeval}"
    train, test = (
        {question.fingerprint for question in read_questions(source, f"data.{other}=[{source}]", split=split)}
        for split, other in (("train", "test"), ("test", "train"))
    )
    assert len(train) == len(test) == 3 and not train & test


def test_arena_items_contain_every_turn(tmp_path):
    texts = {"prompt": ["Hi", "More"], "response_a": ["a1", None], "response_b": ["b1", "b2"]}
    kaggle = {key: json.dumps(value) for key, value in texts.items()}
    kaggle |= {"id": 7, "winner_model_a": 0, "winner_model_b": 1, "winner_tie": 0}
    chat = {"question_id": "7", "winner": "model_b"}
    for side in "ab":
        turns = zip(texts["prompt"], texts[f"response_{side}"], strict=True)
        chat[f"conversation_{side}"] = [
            {"role": role, "content": content}
            for turn in turns
            for role, content in zip(("user", "assistant"), turn, strict=True)
        ]
    for name, row in (("arena55k", kaggle), ("chatbot_arena", chat)):
        original, swapped = read_questions(f"{name}:{write_jsonl(tmp_path / 'copy.jsonl', [row])}")
        first, second = "Assistant: a1\n\nUser: More\n\nAssistant: ", "Assistant: b1\n\nUser: More\n\nAssistant: b2"
        assert parse_sections(original.text) == {"request": "Hi", "response_a": first, "response_b": second}
        assert list(parse_sections(swapped.text).values()) == ["Hi", second, first]
        assert (original.id, original.gold, swapped.id, swapped.gold) == ("7", "B", "7/swapped", "A")
        assert (original.cluster, original.fingerprint) == (swapped.cluster, swapped.fingerprint)


def test_custom_rubric_and_scale_are_applied(write_table):
    path = write_table("Text;Summary;Tact;Wit", "Long.;Short.;7,5;", "Long too.;Brief.;10/10;0")
    rubric = '+judge.rubrics.tact="Is it {kind}?"'
    questions = read_questions(path, "judge.criteria=[tact,wit]", rubric, "judge.scale=[0,10]")
    assert [(question.task, question.gold) for question in questions] == [
        ("own/tact", "8"),
        ("own/wit", None),
        ("own/tact", "10"),
        ("own/wit", "0"),
    ]
    assert "from 0 (worst) to 10 (best).\nIs it {kind}?" in questions[0].text
    assert parse_sections(questions[0].text) == {"source": "Long.", "text": "Short."}


@pytest.mark.parametrize(
    ("labels", "overrides", "golds"),
    [
        (["a", "Model_B", "tie (bothbad)", ""], [], ["A", "B", "C", None]),
        (["1", "2.0"], [], ["A", "B"]),
        (["1", "2.0", "0"], ["judge.pair_labels=[1,2,0]"], ["A", "B", "C"]),
        (["0", "1", "2"], ["judge.pair_labels=[0,1,2]"], ["A", "B", "C"]),
        (["0", "1"], ["judge.pair_labels=[0,1]"], ["A", "B"]),
    ],
)
def test_pair_labels_are_parsed(write_table, labels, overrides, golds):
    path = write_table("response_a,response_b,winner", *(f"x{n},y,{label}" for n, label in enumerate(labels)))
    assert [question.gold for question in read_questions(path, "judge.both_orders=false", *overrides)] == golds


def test_columns_and_label_codes_are_printed(write_table, capsys):
    path = write_table("My pairs", "model,prompt,output_1,output_2,label", "m,p,x,y,0", "m,q,x,y,2")
    assert [question.gold for question in read_questions(path, "judge.both_orders=false")] == ["C", "B"]
    output = capsys.readouterr().err
    assert "response_a='output_1', response_b='output_2', request='prompt', label='label'; ignored: 'model'" in output
    assert "labels: 1 is A, 2 is B, 0 is tie" in output


def test_public_set_prints_unused_criteria_as_ignored(summeval, capsys):
    read_questions(f"summeval:{summeval}", "judge.criteria=[fluency]")
    assert "label='fluency'; ignored: 'relevance', 'coherence', 'consistency'" in capsys.readouterr().err


@pytest.mark.parametrize("gold_column", ["answer", "gold"])
def test_accepted_answer_columns_are_not_detected_as_pair(write_table, gold_column):
    path = write_table(f"question,{gold_column},answer_1,answer_2", "Who?,Austen,Jane Austen,J. Austen")
    (question,) = read_questions(path, "data.columns.accepted_answers=[answer_1,answer_2]", judging=False)
    assert (question.item, question.choices) == (None, None)


def test_labels_of_several_raters_are_aggregated(write_table):
    pairs = write_table("response1,response2,annotator1,annotator2,annotator3", "x,y,1,2,2", "x,z,0,1,2")
    assert [question.gold for question in read_questions(pairs, "judge.both_orders=false")] == ["B", None]
    assert read_questions(write_table("text,rater_1,rater_2", "x,2,3"))[0].gold == "3"


def test_duplicate_rows_are_items_and_constant_prompt_is_not_a_cluster(write_table):
    questions = read_questions(write_table("prompt,response", "Joke?,x", "Joke?,x", "Joke?,y"))
    assert len({question.id for question in questions}) == 3 and len({question.cluster for question in questions}) == 2


def test_unlabelled_items_are_accepted_only_when_judging(write_table):
    lines = "response_a,response_b,label", "x,y,"
    assert [question.gold for question in read_questions(write_table(*lines, "x,z,A"), judging=False)] == ["A", "B"]
    with pytest.raises(UserError, match="has no labels"):
        read_questions(write_table(*lines), judging=False)


def test_question_file_is_not_detected_as_judge_items(write_table):
    (question,) = read_questions(write_table("question,answer,response", "1 + 1?,2,two"), judging=False)
    assert (question.item, question.text, question.gold) == (None, "1 + 1?", "2")


@pytest.mark.parametrize(
    ("lines", "pattern"),
    [
        (["response_a,response_b,label", "x,y,0", "x,z,1"], r"row 2: the label '0' .* judge.pair_labels"),
        (["response_a,response_b,label", "x,y,1", "x,z,2", "y,z,3"], r"row 4: the label '3'"),
        (["text,score", "x,7"], r"row 2: the label '7' is not a score from 1 to 5: .* judge.scale"),
        (["text,score", "x,4/10"], "not a score from 1 to 5"),
        (["essay,score", "x,3"], "set judge.columns.text=NAME"),
        (["response_a,other", "x,y"], "set judge.columns.response_b=NAME"),
        (["machine_summaries,text", "x,y"], "not in the format of summeval"),
        (["text,score", ",3"], "the column 'text' is empty"),
        (["response_a,response_b,label", "x,y,0", "x,z,1", "y,z,2"], r"ambiguous: set judge.pair_labels=\[0,1,2\]"),
        (["id,text,score", "1,x,3", "Exported today"], "row 3: there is nothing to judge"),
        (["passage,summary", "Ana has three figs.,Figs."], "set judge.columns.source=passage"),
        (["text,score"], "contains no items"),
    ],
)
def test_invalid_item_file_is_rejected(write_table, lines, pattern):
    with pytest.raises(UserError, match=pattern):
        read_questions(write_table(*lines))


@pytest.mark.parametrize(
    ("file", "golds"),
    [
        ("arena55k_sample", {"A": 26, "B": 28, "C": 32}),
        ("llmbar", {"A": 206, "B": 213}),
        ("pandalm_test", {"A": 422, "B": 472, "C": 105}),
    ],
)
def test_public_pair_datasets_have_expected_label_counts(shared_data, file, golds):
    actual_golds = [
        question.gold
        for question in read_questions(shared_data / "judging" / f"{file}.jsonl", "judge.both_orders=false")
    ]
    assert Counter(actual_golds) == golds


def test_rater_missing_from_first_row_is_included(tmp_path):
    rows = [{"text": "One.", "rater1": 1}, {"text": "Two.", "rater1": 1, "rater2": 4}]
    assert [question.item.rating for question in read_questions(write_jsonl(tmp_path / "own.jsonl", rows))] == [1, 2.5]


def test_unique_ids_are_stable_when_row_is_added(write_table):
    rows = ["7,Why?,Because.", "7,Why?,No idea.", "7,Why?,No idea."]
    before = {question.id for question in read_questions(write_table("id,prompt,response", *rows))}
    after = {question.id for question in read_questions(write_table("id,prompt,response", "6,How?,So.", *rows))}
    assert len(before) == 3 and after - before == {"6"}


def test_limit_counts_only_labelled_items(write_table):
    rows = (f"Text {n}.,{3 if n < 4 else ''}" for n in range(100))
    questions = read_questions(write_table("summary,coherence", *rows), "data.limit=3", judging=False)
    assert [question.gold for question in questions] == ["3"] * 3


def test_four_answer_columns_are_not_detected_as_pair(write_table):
    path = write_table("question,answer_a,answer_b,answer_c,answer_d,correct_answer", "Which?,w,x,y,z,D")
    (question,) = read_questions(path, judging=False)
    assert (question.item, question.choices, question.gold) == (None, ("w", "x", "y", "z"), "D")


def test_explicit_column_disables_public_dataset_detection(write_table):
    path = write_table("prompt,response_a,response_b,winner_model_a", "Why?,Because.,No idea.,1")
    original, _swapped = read_questions(path, "judge.columns.request=prompt")
    assert parse_sections(original.text) == {"request": "Why?", "response_a": "Because.", "response_b": "No idea."}
