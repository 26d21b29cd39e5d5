import re

import pytest

from support.debates import build_debate, write_debates
from support.moderators import save_metadata, stop_on_agreement
from support.panels import JUDGES, build_panel_overrides
from support.prices import write_prices

PRICES = {"small": (1000, 2000), "large": (10_000, 30_000), "base": (100, 100)}


@pytest.fixture
def job(server, tmp_path):
    """One question of 4 estimated tokens, and replies of 100."""
    (tmp_path / "questions.csv").write_text("question,answer\nWhat is 1 + 2?,3\n")
    overrides = [f"data.test=[{tmp_path / 'questions.csv'}]", "debate.n=3", "debaters.max_tokens=100", "dry_run=true"]
    return [*server.overrides(model="[small,large]"), *overrides, "debate.rounds=2"]


def read_last_table(result):
    lines = result.err.rpartition("dry run: estimated")[2].splitlines()
    return {fields[0]: fields[1:] for fields in map(str.split, lines) if len(fields) > 1 and fields[1].isdigit()}


def test_tokens_and_dollars_are_split_by_model(metamod, server, job, tmp_path):
    result = metamod("rollout", *job, write_prices(tmp_path, PRICES), "cost.limit=5")
    assert read_last_table(result) == {
        "small": ["4", "616", "400", "$0.616", "$0.800", "$1.42"],
        "large": ["2", "308", "200", "$3.08", "$6.00", "$9.08"],
        "total": ["6", "924", "600", "$3.70", "$6.80", "$10.50"],
    }
    assert "This exceeds cost.limit=5" in result.err
    assert not server.requests and not (tmp_path / "runs").exists()


def test_only_tokens_are_shown_without_prices(metamod, job):
    assert read_last_table(metamod("rollout", *job))["total"] == ["6", "924", "600"]


def test_recorded_rounds_are_not_counted(metamod, job):
    metamod("rollout", *job, "dry_run=false", "debate.rounds=1")
    assert read_last_table(metamod("rollout", *job))["total"] == ["3", "912", "300"]


@pytest.mark.parametrize(("sweep", "expected_requests"), [("seed=0,1", "12"), ("debate.rounds=2,3", "9")])
def test_sweep_total_counts_shared_rounds_once(metamod, job, sweep, expected_requests):
    result = metamod("rollout", "-m", *job, sweep)
    assert "whole sweep, 2 jobs" in result.err
    assert read_last_table(result)["total"][0] == expected_requests


def test_moderator_is_counted_until_its_decisions_are_cached(metamod, server, tmp_path):
    server.reply = stop_on_agreement
    debates = write_debates(tmp_path / "test.jsonl", [build_debate([["4", "5"]] * 3, debaters=("small", "large"))])
    job = [*server.overrides("moderator"), f"moderator.path={save_metadata(tmp_path / 'trained')}"]
    job += [f"data.test=[{debates}]", "eval.policies=[moderator]"]
    prices = write_prices(tmp_path, PRICES)
    assert read_last_table(metamod("eval", *job, prices, "dry_run=true"))["base"][:3] == ["3", "249", "30"]
    metamod("eval", *job)
    assert "estimated" not in metamod("eval", *job, prices, "dry_run=true").err


def test_untrained_moderator_has_its_base_models_price(metamod, job, tiny_model, tmp_path):
    job += ["data.train=[sums]", "data.limit=4", f"moderator.model={tiny_model}", "eval.policies=[moderator]"]
    assert f"no price for the model {tiny_model}" in metamod("eval", *job, write_prices(tmp_path, PRICES), code=1).err
    result = metamod("eval", *job, write_prices(tmp_path, PRICES | {tiny_model.name: (0, 1e6)}))
    assert re.search(r"tiny +2 +728 +20 +\$0\.00 +\$20\.00", result.err)


def test_judge_counts_the_final_judge(metamod, server, tmp_path):
    (tmp_path / "items.csv").write_text("instruction,response\nGreet.,Hello.\n")
    result = metamod("judge", *build_panel_overrides(server), f"data.test=[{tmp_path / 'items.csv'}]", "dry_run=true")
    request_counts = {model: fields[0] for model, fields in read_last_table(result).items()}
    assert request_counts == dict.fromkeys(JUDGES, "4") | {"chief": "1", "total": "13"}


def test_train_counts_the_debates_for_heldout_scoring(metamod, job, tiny_model):
    result = metamod("train", *job, "data.train=[sums]", "data.limit=4", f"moderator.model={tiny_model}")
    assert read_last_table(result)["total"][0] == "30"
