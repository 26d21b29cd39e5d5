import os
import sys
from unittest.mock import MagicMock, call, patch

import pytest

from metamod.runtime.tracking import Tracker
from metamod.settings.load import load_settings
from support.debates import read_rollout
from support.server import build_error_response

ROLLOUT = ["rollout", "data.train=[sums]", "data.limit=2"]


@pytest.fixture
def mock_wandb(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", module := MagicMock())
    with patch.dict(os.environ):
        yield module


@pytest.fixture
def start_tracker(mock_wandb, tmp_path):
    def start_run(mode):
        tracker, settings = Tracker(), load_settings([f"wandb.mode={mode}", f"out={tmp_path}"])
        tracker.start_run(settings, tmp_path / "train" / "model-1", [tmp_path / "dataset" / "sums-2"])
        return tracker

    return start_run


def test_wandb_is_not_used_by_default(metamod, server, mock_wandb):
    metamod(*ROLLOUT, *server.overrides())
    assert mock_wandb.mock_calls == []


@pytest.mark.parametrize(("mode", "used_artifact_count"), [("offline", 0), ("online", 1)])
def test_run_is_named_after_its_stage_and_inputs(start_tracker, mock_wandb, tmp_path, mode, used_artifact_count):
    start_tracker(mode)
    options = mock_wandb.init.call_args.kwargs
    assert (options["mode"], options["job_type"], options["name"]) == (mode, "train", "train-model-1")
    assert (options["group"], options["config"]["inputs"]) == (tmp_path.name, ["dataset-sums-2"])
    assert mock_wandb.init.return_value.use_artifact.call_count == used_artifact_count
    assert os.environ["WANDB_ERROR_REPORTING"] == "false"


def test_metrics_carry_their_step_and_tables_have_every_column(start_tracker, mock_wandb):
    tracker = start_tracker("offline")
    tracker.log_metrics({"loss": 1.0}, step=0)
    tracker.log_metrics({"debates": 2})
    tracker.log_table("empty", [])
    tracker.log_table("results", [{"a": 1}, {"b": "x"}])
    assert mock_wandb.init.return_value.log.call_args_list == [
        call({"loss": 1.0, "step": 0}),
        call({"debates": 2}),
        call({"results": mock_wandb.Table.return_value}),
    ]
    mock_wandb.Table.assert_called_once_with(columns=["a", "b"], data=[[1, None], [None, "x"]], allow_mixed_types=True)


@pytest.mark.parametrize(("exit_code", "debate_count"), [(0, 2), (1, 0)])
def test_run_ends_with_the_counts_the_manifest_and_the_exit_code(metamod, server, mock_wandb, exit_code, debate_count):
    if exit_code:
        server.reply = lambda body: build_error_response(400, "flagged")
    metamod(*ROLLOUT, *server.overrides(), "wandb.mode=offline", code=exit_code)
    run = mock_wandb.init.return_value
    (summary,) = run.summary.update.call_args.args
    assert (summary["debates"], summary["failed"]) == (debate_count, 2 - debate_count)
    (uploaded_file,) = mock_wandb.Artifact.return_value.add_file.call_args_list
    assert uploaded_file.args[0].endswith("/manifest.json")
    run.finish.assert_called_once_with(exit_code=exit_code)


@pytest.mark.parametrize("method", ["define_metric", "log", "log_artifact"])
def test_wandb_error_during_a_stage_is_reported_once(metamod, server, mock_wandb, method):
    getattr(mock_wandb.init.return_value, method).side_effect = ConnectionError("the network is down")
    result = metamod(*ROLLOUT, *server.overrides(), "wandb.mode=offline")
    assert result.err.count("the network is down") == 1
    assert len(read_rollout(result.directory)) == 2


@pytest.mark.slow
def test_each_stage_is_an_offline_run_that_names_its_inputs(metamod, server, tmp_path):
    overrides = ["data.train=[sums]", "data.limit=4", *server.overrides(), *server.overrides("moderator")]
    metamod("dataset", *overrides, "wandb.mode=offline", "wandb.group=trial")
    rollout, dataset = sorted(
        (tmp_path / "runs" / "wandb").glob("offline-run-*/*.wandb"), key=lambda file: file.stat().st_mtime
    )
    (rollout_directory,) = (tmp_path / "runs" / "rollout").iterdir()
    assert all(text in rollout.read_bytes() for text in (b"trial", b"output_tokens", b"manifest.json"))
    assert all(
        text in dataset.read_bytes() for text in (b"trial", b"by_round", f"rollout-{rollout_directory.name}".encode())
    )


@pytest.mark.slow
def test_stage_completes_if_wandb_cannot_start(metamod, server, monkeypatch):
    import wandb

    def raise_comm_error(*_, **__):
        raise wandb.errors.CommError("the network is down")

    monkeypatch.setattr(wandb, "init", raise_comm_error)
    result = metamod(*ROLLOUT, *server.overrides(), "wandb.mode=offline")
    assert "the network is down" in result.err
    assert len(read_rollout(result.directory)) == 2
