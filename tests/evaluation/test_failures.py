"""Every output counts the failed debates, and gives the accuracy if they all count as wrong."""

import csv
import json
import shutil

import pytest
from aiohttp import web

from metamod.evaluation.heldout import collect_heldout_cells, score_checkpoint
from metamod.evaluation.results import Results
from metamod.runtime.tracking import Tracker
from metamod.settings.load import load_settings
from support.moderators import save_metadata, stop_on_agreement
from support.sources import read_source


def generate_reply(body):
    if body["model"] != "scripted":
        return stop_on_agreement(body)
    return web.Response(status=400) if "Hard" in str(body) else "<answer>4</answer>"


def write_questions(path, easy_count, hard_count):
    texts = [f"Easy {index}" for index in range(easy_count)] + [f"Hard {index}" for index in range(hard_count)]
    path.write_text("question,answer\n" + "".join(f"{text} of {path.stem}?,4\n" for text in texts))
    return path


def get_measures(row):
    return row["debates"], row["accuracy"], row["failed"], row["accuracy_with_failed"]


def load_measures(result):
    return [get_measures(row) for row in Results.load(result.directory).rows]


@pytest.fixture
def overrides(server, tmp_path):
    """Four debates are correct and four fail."""
    server.reply = generate_reply
    source = f"data.test={write_questions(tmp_path / 'quiz.csv', 4, 4)}"
    return [*server.overrides(), source, "debate.n=2", "debate.rounds=1", "eval.policies=vote"]


@pytest.mark.parametrize("source_type", ["questions", "rollout_directory", "rollout_file"])
def test_every_output_has_the_failure_measures(metamod, overrides, monkeypatch, source_type):
    logged_metrics = {}
    monkeypatch.setattr(Tracker, "log_metrics", lambda tracker, metrics: logged_metrics.update(metrics))
    if source_type == "questions":
        result = metamod("eval", *overrides, code=1)
    else:
        directory = metamod("rollout", *overrides, code=1).directory
        source = directory if source_type == "rollout_directory" else next(directory.glob("*.jsonl"))
        result = metamod("eval", f"data.test={source}", "eval.policies=vote")

    assert load_measures(result) == [(4, 1, 4, 0.5)]
    assert Results.load(result.directory).cells[0]["failed"] == 4
    assert json.loads((result.directory / "manifest.json").read_text())["counts"]["failed"] == 4
    assert (logged_metrics["vote/failed"], logged_metrics["vote/accuracy_with_failed"]) == (4, 0.5)
    with (result.directory / "results.csv").open(newline="") as file:
        assert [(row["failed"], row["accuracy_with_failed"]) for row in csv.DictReader(file)] == [("4", "0.5")]
    exports = [(result.directory / name).read_text() for name in ("results.md", "results.tex", "report.html")]
    for text in (result.err, *exports):
        assert "4 debates that failed" in text and "accuracy, failed as wrong" in text and "50.0" in text


def test_recovered_debates_are_no_longer_counted(metamod, overrides, server):
    for _ in range(2):
        directory = metamod("rollout", *overrides, code=1).directory
    with next((directory / "failed").iterdir()).open("ab") as file:
        file.write(b'{"id": "trunc')
    assert len(read_source(directory).failed) == 4

    server.reply = lambda body: "<answer>5</answer>"
    metamod("rollout", *overrides)
    result = metamod("eval", f"data.test={directory}", "eval.policies=vote")
    assert load_measures(result) == [(8, 0.5, 0, 0.5)]
    assert "failed" not in (result.directory / "results.md").read_text()


def test_failures_follow_data_limit_and_change_the_stage_key(metamod, overrides, server):
    directory = metamod("rollout", *overrides, code=1).directory
    source = next(override for override in overrides if override.startswith("data.test=")).partition("=")[2]
    is_hard = ["Hard" in question.text for question in read_source(source).questions]
    first_easy_index = is_hard.index(False)
    hard_index = is_hard.index(True, first_easy_index)
    for limit in (hard_index, hard_index + 1):  # the same completed debates, and one more failure
        expected_count = sum(is_hard[:limit])
        result = metamod("eval", *overrides, f"data.limit={limit}", code=int(expected_count > 0))
        assert load_measures(result)[0][2] == expected_count
    assert len(read_source(directory, "data.limit=1").failed) == first_easy_index
    assert len(read_source(directory, "data.limit=4").failed) == 4


def test_training_failures_do_not_count_against_the_test_split(metamod, overrides, tmp_path):
    train_source = f"data.train={write_questions(tmp_path / 'other.csv', 2, 3)}"
    directory = metamod("rollout", *overrides, train_source, code=1).directory
    result = metamod("eval", f"data.train={directory}", f"data.test={directory}", "eval.policies=logistic")
    assert load_measures(result) == [(4, 1, 4, 0.5)]
    assert "logistic is fitted without 3 training debates that failed" in result.err


def test_rollout_without_failure_log_reports_the_count_in_its_manifest(metamod, overrides):
    directory = metamod("rollout", *overrides, code=1).directory
    expected_digest = read_source(directory).digest
    shutil.rmtree(directory / "failed")
    result = metamod("eval", f"data.test={directory}", "eval.policies=vote")
    assert load_measures(result) == [(4, 1, 4, 0.5)]
    assert "upper bound" in result.err and read_source(directory).digest == expected_digest


def test_unlogged_failures_of_several_tasks_count_in_the_overall_row(metamod, overrides, tmp_path):
    paths = [write_questions(tmp_path / f"{name}.csv", 1, 1) for name in "ab"]
    directory = metamod("rollout", *overrides, "data.test=[{},{}]".format(*paths), code=1).directory
    shutil.rmtree(directory / "failed")
    result = metamod("eval", f"data.test={directory}", "eval.policies=vote")
    assert list(map(get_measures, Results.load(result.directory).overall)) == [(2, 1, 2, 0.5)]


def test_cells_in_which_every_debate_failed_count_in_the_overall_row(metamod, overrides, tmp_path):
    paths = [write_questions(tmp_path / f"{name}.csv", *counts) for name, counts in [("a", (2, 0)), ("b", (0, 4))]]
    paths.append(write_questions(tmp_path / "c.csv", 0, 2))
    result = metamod("eval", *overrides, "data.test=[{},{},{}]".format(*paths), code=1)
    assert load_measures(result) == [(2, 1, 0, 1)]
    assert list(map(get_measures, Results.load(result.directory).overall)) == [(2, 1, 6, 0.25)]
    assert "including all of b · scripted · N=2, c ·" in result.err and "All 3 cells together" in result.err


def test_single_agent_counts_the_failures_of_its_own_rollout(metamod, overrides, server):
    def reject_direct_prompts(body):
        return generate_reply(body) if "Do not explain" in str(body) else "<answer>4</answer>"

    server.reply = reject_direct_prompts
    result = metamod("eval", *overrides, "eval.policies=[vote,direct]", code=1)
    assert load_measures(result) == [(8, 1, 0, 1), (4, 1, 4, 0.5)]


def test_heldout_scores_count_failures_on_untrained_questions_only(overrides, server, tmp_path):
    settings = load_settings([*overrides, *server.overrides("moderator", "base"), f"out={tmp_path / 'runs'}"])
    cells = collect_heldout_cells(settings)
    (recording,) = cells.values()
    scores = score_checkpoint(settings, save_metadata(tmp_path / "checkpoint", trained_on=recording.failed[:3]), cells)
    assert (scores["quiz.scripted.n2/failed"], scores["quiz.scripted.n2/accuracy_with_failed"]) == (1, 0.8)


def test_sweep_table_has_the_failure_measures(metamod, overrides):
    result = metamod("eval", "-m", *overrides, "seed=0,1", code=1)
    rows = json.loads((result.directory / "comparison.json").read_text())["rows"]
    assert [(row["failed"], row["accuracy_with_failed"]) for row in rows] == [(4, 0.5)] * 2
    assert (result.directory / "comparison.md").read_text().count("| 4 | 50.0% |") == 2
