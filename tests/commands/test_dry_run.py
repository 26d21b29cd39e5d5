import re

import huggingface_hub
import pytest
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from metamod.cli import main
from metamod.models.identity import get_snapshot_directory

DIRECTORY_NAME = re.compile(r"\S+-[0-9a-f]{12}\b")
GATED_MODEL = "meta-llama/Llama-3.1-8B-Instruct"
SUMS = ["data.train=[sums]", "data.test=[sums]", "data.limit=4"]


@pytest.fixture(autouse=True)
def offline_hub(tmp_path, monkeypatch):
    """Disable requests to the hub, and empty the model and data set caches."""
    import datasets

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    get_snapshot_directory.cache_clear()


@pytest.fixture
def fail_downloads(monkeypatch):
    def patch_download(error_type):
        def raise_error(*_, **__):
            raise error_type.__new__(error_type, "401 Client Error")

        monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_error)

    return patch_download


def list_planned_stages(result):
    return re.findall(r"^(\w+): would run", result.err, re.M)


@pytest.mark.parametrize("command", ["rollout", "dataset", "eval", "judge"])
def test_dry_run_prints_only_directories_of_the_real_run(metamod, server, tiny_model, tmp_path, command):
    overrides = [*server.overrides(), *SUMS, f"moderator.model={tiny_model}", "eval.policies=[vote,direct]"]
    if command == "judge":
        (tmp_path / "items.csv").write_text("instruction,response,label\nGreet.,Hello.,4\n")
        overrides = [*server.overrides(), f"data.test=[{tmp_path / 'items.csv'}]"]
    preview = metamod(command, *overrides, "dry_run=true")
    assert list_planned_stages(preview)[-1] == command
    assert not server.requests and not (tmp_path / "runs").exists()

    result = metamod(command, *overrides)
    printed_names = set(DIRECTORY_NAME.findall(preview.err))
    assert printed_names == {path.name for path in (tmp_path / "runs" / "rollout").iterdir()}
    assert preview.out == (result.out if command == "rollout" else "")
    assert metamod(command, *overrides, "dry_run=true").out == result.out


def test_dry_run_names_the_training_but_not_what_depends_on_its_weights(metamod, server, tiny_model):
    overrides = [*server.overrides(), *SUMS, f"moderator.model={tiny_model}"]
    metamod("rollout", *overrides)
    preview = metamod("eval", *overrides, "dry_run=true")
    training_directory = metamod("train", *overrides, "dry_run=true").directory
    assert f"train: would run {training_directory.name}, " in preview.err
    assert "eval: would run (sums), 4 debates" in preview.err
    assert not preview.out


def test_dry_run_of_ask_names_no_directory_before_training(tmp_path, server, tiny_model, capsys):
    overrides = [*server.overrides(), *SUMS, f"moderator.model={tiny_model}", f"out={tmp_path}", "dry_run=true"]
    assert main(["ask", "--file", "sums", *overrides]) == 0
    output = capsys.readouterr()
    assert "ask: would run (sums-moderator), 4 of 4 debates" in output.err
    assert not output.out


@pytest.mark.parametrize("is_gated", [False, True])
def test_paper_preset_is_previewed_without_its_model(metamod, fail_downloads, is_gated):
    if is_gated:
        fail_downloads(GatedRepoError)
    preview = metamod("eval", "preset=paper", *SUMS, "dry_run=true")
    assert list_planned_stages(preview) == ["rollout", "dataset", "train", "rollout", "rollout", "rollout", "eval"]
    assert "(Llama-3.1-8B-Instruct-debate-2x6), 4 debates, 48 new turns" in preview.err
    assert f"cannot download {GATED_MODEL};" in preview.err
    assert not DIRECTORY_NAME.search(preview.err) and not preview.out
    assert f"cannot load the model {GATED_MODEL}" in metamod("eval", "preset=paper", *SUMS, code=1).err


def test_paper_preset_is_previewed_without_its_benchmarks(metamod):
    preview = metamod("eval", "preset=paper", "dry_run=true")
    assert list_planned_stages(preview)[-1] == "eval"
    assert f"cannot download {GATED_MODEL}, gsm8k, math500, strategyqa, mmlu, amc;" in preview.err
    assert "debates" not in preview.err and "reusing" not in preview.err
    assert "gsm8k:PATH" in metamod("eval", "preset=paper", code=1).err


def test_dry_run_rejects_a_model_that_does_not_exist(metamod, fail_downloads):
    fail_downloads(RepositoryNotFoundError)
    assert "cannot load the model a/b" in metamod("rollout", *SUMS, "debaters.model=a/b", "dry_run=true", code=1).err
