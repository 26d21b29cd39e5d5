import json

import pyarrow.parquet as pq
import pytest

from metamod.training import dataset
from support.debates import build_debate, write_debates
from support.jsonl import read_jsonl, write_jsonl
from support.models import SMALL_MODEL_NAME

WITHOUT_TOKENIZER = [
    "moderator.backend=openai",
    "moderator.base_url=http://127.0.0.1:1/v1",
]  # no tokenizer, and no request


def read_splits(directory):
    return [pq.read_table(directory / f"{name}.parquet").to_pylist() for name in ("train", "val")]


@pytest.fixture
def source(tmp_path):
    """Ten questions, each debated twice."""
    debates = [
        build_debate([["3", "5"], ["4", "5"], ["5", "5"]], id=f"d{n}", question=f"Question {n // 2}?")
        for n in range(20)
    ]
    return f"data.train=[{write_debates(tmp_path / 'debates.jsonl', debates)}]"


@pytest.mark.parametrize(("scope", "eta"), [("history", [0, 1, 1]), ("round", [0, 1, 0])])
def test_every_round_becomes_a_row_with_eta_for_both_scopes(metamod, source, scope, eta):
    result = metamod("dataset", source, f"label.scope={scope}", *WITHOUT_TOKENIZER)
    train, val = read_splits(result.directory)
    infos = [row["extra_info"] for row in train + val if row["extra_info"]["debate_id"] == "d7"]
    assert [(info["round"], info["eta_history"], info["eta_round"]) for info in infos] == [
        (0, 0, 0),
        (1, 1, 1),
        (2, 1, 0),
    ]
    assert [info["eta"] for info in infos] == eta
    assert [info["last"] for info in infos] == [False, False, True]
    assert train[0]["reward_model"]["ground_truth"] == "4"
    assert len({row["extra_info"]["index"] for row in train + val}) == 60
    assert "oracle − vote" in result.err


def test_validation_split_is_by_question(metamod, source):
    directory = metamod("dataset", source, "data.validation=0.3", *WITHOUT_TOKENIZER).directory
    train, val = ({int(row["extra_info"]["debate_id"][1:]) // 2 for row in split} for split in read_splits(directory))
    assert (len(train), len(val), train & val) == (7, 3, set())
    assert len(read_jsonl(directory / "val.jsonl")) == 6


def test_key_depends_on_debates_view_and_prompt_format(metamod, source, tmp_path, monkeypatch):
    first = metamod("dataset", source, *WITHOUT_TOKENIZER).directory
    assert metamod("dataset", source, "reward.control=2", "train.seed=5", *WITHOUT_TOKENIZER).directory == first
    others = [metamod("dataset", source, "moderator.view=digest", *WITHOUT_TOKENIZER).directory]
    file = tmp_path / "debates.jsonl"
    file.write_text(file.read_text().replace('"gold":"4"', '"gold":"5"', 1))
    others.append(metamod("dataset", source, *WITHOUT_TOKENIZER).directory)
    monkeypatch.setattr(dataset, "PROMPT_FORMAT_VERSION", 0)
    others.append(metamod("dataset", source, *WITHOUT_TOKENIZER).directory)
    assert len({first, *others}) == 4


def test_states_over_token_limit_are_counted(metamod, tmp_path):
    debates = [build_debate([["4", "5"]], id=f"q{n}") for n in range(20)] + [
        build_debate([["4", "5"]], question="why " * 5000)
    ]
    result = metamod("dataset", f"data.train=[{write_debates(tmp_path / 'd.jsonl', debates)}]", *WITHOUT_TOKENIZER)
    assert json.loads((result.directory / "manifest.json").read_text())["counts"]["too_long"] == 1
    assert "left out 1 states" in result.err


def test_single_question_is_rejected(metamod, source):
    assert "need a question each" in metamod("dataset", source, "data.limit=1", *WITHOUT_TOKENIZER, code=1).err


@pytest.mark.slow
def test_prompts_fit_token_limit_of_real_tokenizer(metamod, tmp_path):
    from transformers import AutoTokenizer

    records = [
        {
            "id": f"q{n}",
            "kind": "number",
            "question": f"Why {n}?",
            "gold": "4",
            "rounds": [["né 7 " * 900 + "<answer>4</answer>"] * 3],
        }
        for n in range(4)
    ]
    write_jsonl(tmp_path / "d.jsonl", records)
    result = metamod(
        "dataset",
        f"data.train=[{tmp_path / 'd.jsonl'}]",
        f"moderator.model={SMALL_MODEL_NAME}",
        "moderator.max_prompt_tokens=300",
    )
    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL_NAME)
    for row in read_splits(result.directory)[0]:
        token_count = len(tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)["input_ids"])
        assert 250 < token_count == row["extra_info"]["prompt_tokens"] <= 300


@pytest.mark.slow
def test_ray_workers_produce_the_same_rows(metamod, source, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "_CHUNK_SIZE", 3)
    local_directory = metamod("dataset", source, *WITHOUT_TOKENIZER).directory
    monkeypatch.setattr(dataset, "_MIN_DEBATES_FOR_RAY", 1)
    ray_directory = metamod("dataset", source, f"out={tmp_path / 'ray'}", *WITHOUT_TOKENIZER).directory
    assert ray_directory != local_directory
    assert read_splits(ray_directory) == read_splits(local_directory)


def test_cascade_has_one_row_with_eta_per_step(metamod, tmp_path):
    debates = [build_debate(["345", "555"], id=f"d{n}") for n in range(4)]
    overrides = [f"data.train={write_debates(tmp_path / 'debates.jsonl', debates)}", *WITHOUT_TOKENIZER]
    directory = metamod("dataset", *overrides, "debate.protocol=cascade", "reward.lookahead=true").directory
    assert directory != metamod("dataset", *overrides, "reward.lookahead=true").directory
    train, val = read_splits(directory)
    infos = [row["extra_info"] for row in val]
    assert [
        (info["round"], info["eta_history"], info["eta_round"], info["last"], info["answers"]) for info in infos
    ] == [
        (0, 0, 0, False, ["3"]),
        (0, 1, 1, False, ["3", "4"]),
        (0, 1, 1, False, ["3", "4", "5"]),
        (1, 1, 0, True, ["3", "4", "5"]),
    ]
    assert len({row["extra_info"]["index"] for row in train + val}) == 16
    assert json.loads((directory / "moderator.json").read_text())["cascade_panels"] == [["scripted"] * 3]
