import json
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["debate.n=2,0"], "debate.n=0: debate.n: Expected `int` >= 1"),
        (["data.test=[sums],[missing.csv]"], "data.test=[missing.csv]: 'missing.csv' is neither a file"),
        (["data.test=[sums],[empty.csv]"], "data.test=[empty.csv]: "),
        (["eval.policies=[vote],[vot]"], "there is no policy 'vot'"),
        (["eval.policies=[vote],[missing.py:stop]"], "cannot load the policy"),
        (["eval.policies=[vote],[moderator]"], "nothing to train on"),
        (["eval.policies=[moderator]", "moderator.path=missing,absent"], "has no moderator.json"),
        (["eval.backbones=[],[{model:./missing/a/b,backend:transformers,base_url:null}]"], "cannot load the model"),
        (["preset=lookahead", "reward.control=1,2"], "reward.control=2: reward.lookahead=true"),
        (["preset=cpu,missing"], "there is no preset/missing"),
        (["train.zero_stage=2,3"], "train.zero_stage has no effect"),
    ],
)
def test_invalid_job_stops_the_sweep_before_it_starts(
    metamod, server, endpoint_job, tmp_path, monkeypatch, overrides, message
):
    monkeypatch.chdir(tmp_path)
    Path("empty.csv").write_text("question,answer\n")
    result = metamod("eval", "-m", *endpoint_job, "eval.policies=[vote]", *overrides, code=1)
    (line,) = result.err.splitlines()
    assert message in line
    assert not server.requests and not result.out and not Path("runs").exists()


def test_sweep_from_a_preset_is_validated(metamod, server, endpoint_job, write_preset):
    preset = write_preset("hydra: {sweeper: {params: {debate.n: '2,0'}}}")
    assert "debate.n=0" in metamod("rollout", "-m", *endpoint_job, *preset, code=1).err
    assert not server.requests


@pytest.mark.slow
def test_training_plan_of_every_job_is_validated(metamod, server, endpoint_job, tiny_model):
    training = ["data.train=[sums]", f"moderator.model={tiny_model}", "moderator.max_prompt_tokens=256,1000000"]
    result = metamod("train", "-m", *endpoint_job, *training, code=1)
    assert "moderator.max_prompt_tokens=1000000: " in result.err and "exceed the context" in result.err
    assert not server.requests


def test_jobs_may_interpolate_their_number(metamod, endpoint_job):
    result = metamod("rollout", "-m", *endpoint_job, "seed=${hydra:job.num}", "debate.n=2,3")
    manifests = [json.loads(Path(line, "manifest.json").read_text()) for line in result.out.splitlines()]
    assert [manifest["settings"]["seed"] for manifest in manifests] == [0, 1]
    assert "would run" not in result.err


def test_setting_needs_an_effect_in_only_one_job(metamod, endpoint_job):
    result = metamod("rollout", "-m", *endpoint_job, "debaters.temperature=0,1", "debaters.top_p=0.9")
    assert len(result.out.splitlines()) == 2


def test_dry_run_of_a_sweep_creates_no_directory(metamod, endpoint_job, tmp_path):
    sweep = ["-m", *endpoint_job, "eval.policies=[vote]", "debate.n=2,3"]
    preview = metamod("eval", *sweep, "dry_run=true")
    assert preview.err.count("eval: would run") == 2
    assert not preview.out and not (tmp_path / "runs").exists()
    *stage_directories, _ = metamod("eval", *sweep).out.splitlines()
    assert metamod("eval", *sweep, "dry_run=true").out.splitlines() == stage_directories
    assert len(list((tmp_path / "runs" / "sweep").iterdir())) == 1
