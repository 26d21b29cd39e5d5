"""Models that share a name keep separate cells, and transfer is claimed only where it is known."""

import shutil

import pytest

from metamod.evaluation.results import Results
from metamod.evaluation.transfer import has_seen_backbone, has_seen_task
from metamod.moderator.metadata import ModeratorMetadata
from support.debates import build_debate, write_debates
from support.moderators import save_metadata, stop_on_agreement
from support.server import guess_sum


@pytest.fixture
def overrides(server):
    server.reply = lambda body: guess_sum(body) if body["model"] == "scripted" else stop_on_agreement(body)
    return [*server.overrides(), "data.limit=4", "debate.n=2", "debate.rounds=2"]


@pytest.fixture
def record_rollout(metamod, overrides):
    return lambda *changes: metamod("rollout", *overrides, "data.test=sums", *changes).directory


@pytest.fixture
def evaluate_cells(metamod, overrides):
    def evaluate_sources(*sources):
        source_list = ",".join(map(str, sources))
        result = metamod("eval", *overrides, f"data.test=[{source_list}]", "eval.policies=vote")
        return {row["backbone"]: row["debates"] for row in Results.load(result.directory).rows}, result.err

    return evaluate_sources


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ("debaters.revision=v2", "revision"),
        ("debaters.temperature=0", "temperature"),
        ("debate.protocol=reflection", "protocol"),
    ],
)
def test_rollouts_that_differ_are_not_pooled(record_rollout, evaluate_cells, change, difference):
    first_directory, second_directory = record_rollout(), record_rollout(change)
    for sources in ((first_directory, second_directory), (second_directory, "sums")):
        cells, output = evaluate_cells(*sources)
        assert cells == {"scripted": 4, "scripted #2": 4}
        assert f"{second_directory} by scripted #2" in output and f"They differ in: {difference}" in output


def test_rollouts_that_differ_only_in_seed_are_pooled(record_rollout, evaluate_cells):
    assert evaluate_cells(record_rollout(), record_rollout("seed=1"))[0] == {"scripted": 8}


def test_copy_without_manifest_is_pooled_with_no_other_rollout(record_rollout, evaluate_cells, tmp_path):
    directory = record_rollout()
    copy_directory = shutil.copytree(directory, tmp_path / "copy", ignore=shutil.ignore_patterns("manifest.json"))
    assert evaluate_cells(directory, copy_directory)[0] == {"scripted": 4}
    other_directory = record_rollout("debaters.revision=v2", "seed=1")
    assert evaluate_cells(copy_directory, other_directory)[0] == {"scripted": 4, "scripted #2": 4}


@pytest.mark.parametrize(
    ("train_source", "test_source", "changes", "expected"),
    [
        ("questions.csv", "test.csv", [], None),
        ("week1.csv", "week2.csv", [], None),
        ("week1.csv", "sums", [], None),
        ("sums", "week2.csv", [], None),
        ("week1.jsonl", "week2.jsonl", [], None),
        ("quiz_train.csv", "quiz_test.csv", [], True),
        ("week1.csv", "week2.csv", ["data.columns.task=topic"], False),
        ("gsm8k:week1.csv", "sums", [], False),
        ("sums", "geometry.jsonl", [], False),
    ],
)
def test_task_is_unseen_only_if_both_sides_declare_their_tasks(
    metamod, server, overrides, tmp_path, monkeypatch, train_source, test_source, changes, expected
):
    monkeypatch.chdir(tmp_path)
    for name in ("questions", "test", "week1", "week2", "quiz_train", "quiz_test", "geometry"):
        rows = "".join(f"What is {index} + 1 in {name}?,{index + 1},{name}\n" for index in range(3))
        (tmp_path / f"{name}.csv").write_text("question,answer,topic\n" + rows)
        task = name if name == "geometry" else ""
        debates = [build_debate([["4", "4"]] * 2, id=f"{name}{index}", task=task) for index in range(3)]
        write_debates(tmp_path / f"{name}.jsonl", debates)
    overrides = [*overrides, *server.overrides("moderator", "base"), *changes]
    model_directory = metamod("dataset", *overrides, f"data.train={train_source}").directory  # it has a moderator.json
    overrides += [f"moderator.path={model_directory}", "eval.policies=moderator"]
    sources = [test_source]
    if test_source.endswith(".csv"):
        sources.append(metamod("rollout", *overrides, f"data.test={test_source}").directory)
    for source in sources:
        result = metamod("eval", *overrides, f"data.test={source}")
        assert Results.load(result.directory).rows[0]["seen_task"] is expected
        assert ("task is unseen" in result.err) == (expected is False)


@pytest.mark.parametrize(
    ("trained_task", "task", "expected"),
    [("quiz_train", "Quiz", True), ("contest", "con", False), ("questions", "gsm8k", None), ("gsm8k", "unknown", None)],
)
def test_seen_task_by_name(tmp_path, trained_task, task, expected):
    metadata = ModeratorMetadata.load(save_metadata(tmp_path, tasks=(trained_task,)))
    assert has_seen_task([metadata], task, is_declared=True) is expected


@pytest.mark.parametrize(
    ("trained_backbone", "backbone", "expected"),
    [
        ("org/a", "org/a", True),
        ("org/a", "org/b", False),
        ("org/a", "b+org/a", False),
        ("org/a", "org/a #2", None),
        ("org/a", "a", None),
        ("a+b", "a", None),
        ("unknown", "a", None),
        ("unknown", "unknown", None),
    ],
)
def test_seen_backbone_by_name(tmp_path, trained_backbone, backbone, expected):
    metadata = ModeratorMetadata.load(save_metadata(tmp_path, backbones=(trained_backbone,)))
    assert has_seen_backbone([metadata], backbone) is expected
