"""What release e498ea3 stored opens whole, and its debates, decisions and moderators are reused."""

import json
import shutil
import tarfile
from pathlib import Path

import msgspec
import pytest

from metamod import Moderator
from metamod.cli import main
from metamod.data import decode_debate
from metamod.models.openai_backend import OpenAIModel
from metamod.moderator.logistic import LogisticPolicy
from metamod.moderator.metadata import ModeratorMetadata
from support.jsonl import read_jsonl

ARCHIVE_PATH = Path(__file__).with_name("format_1.tar.xz")
with tarfile.open(ARCHIVE_PATH) as archive:
    COMMANDS = json.load(archive.extractfile("./commands.json"))
EXPENSIVE_STAGES = ("rollout", "decisions", "ask", "warm", "train")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Extract the archive, and fail the test on any request to an endpoint."""
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path, filter="tar")
    monkeypatch.chdir(tmp_path)

    async def reject_request(model, request):
        raise AssertionError(f"unexpected request to {model.name}")

    monkeypatch.setattr(OpenAIModel, "generate", reject_request)


@pytest.fixture
def run_command(capsys):
    def run(name, *overrides):
        capsys.readouterr()
        exit_code = main([*COMMANDS[name]["arguments"], *overrides])
        output = capsys.readouterr()
        assert exit_code == 0, output.err
        return Path(output.out.strip()).relative_to(Path.cwd())

    return run


def get_directory(name):
    return Path(COMMANDS[name]["directory"])


def read_expensive_files():
    paths = (path for stage in EXPENSIVE_STAGES for path in Path("runs", stage).rglob("*"))
    return {path: path.read_bytes() for path in paths if path.suffix in (".jsonl", ".safetensors", ".pt")}


def assert_contains(actual, expected):
    """Later releases may add keys to a record, and change none."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == (pytest.approx(expected, abs=1e-6) if isinstance(expected, float) else expected)


def convert_to_json(record):
    return json.loads(msgspec.json.encode(record))


def test_every_debate_opens_whole():
    lines = [line for path in Path("runs/rollout").glob("*/*.jsonl") for line in path.read_bytes().splitlines()]
    assert len(lines) > 40
    for line in lines:
        stored = json.loads(line)
        del stored["grader"]  # the version that read the answers, which is today's after decoding
        assert_contains(convert_to_json(decode_debate(line)), stored)


@pytest.mark.parametrize(("name", "is_calibrated"), [("train", False), ("train_calibrated", True)])
def test_moderator_metadata_opens_whole(name, is_calibrated):
    model_directory = get_directory(name) / "moderator"
    metadata = ModeratorMetadata.load(model_directory)
    assert_contains(convert_to_json(metadata), json.loads((model_directory / "moderator.json").read_bytes()))
    assert (metadata.calibration is not None) == is_calibrated


def test_logistic_rule_opens_whole():
    (path,) = Path("runs/dataset").glob("*/rule.json")
    assert_contains(convert_to_json(LogisticPolicy.load(path.parent)), json.loads(path.read_bytes()))


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in COMMANDS if name.startswith("rollout")),
        "ask",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("train", "train_calibrated", "train_on_recording")),
    ],
)
def test_command_reuses_its_stage_directory(run_command, name):
    stored_files = read_expensive_files()
    assert run_command(name) == get_directory(name)
    assert read_expensive_files() == stored_files


@pytest.mark.parametrize(
    "name",
    [
        "eval_prompted",
        "judge",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("eval_trained", "eval_calibrated")),
    ],
)
def test_results_are_rebuilt_from_stored_debates_and_decisions(run_command, name):
    stored_files, stored_directory = read_expensive_files(), get_directory(name).rename("stored")
    shutil.rmtree("runs/dataset")
    stage_directory = run_command(name)
    assert read_expensive_files() == stored_files
    assert json.loads((stage_directory / "manifest.json").read_bytes())["counts"]["decisions_asked"] == 0
    rows, stored_rows = (
        json.loads((directory / "results.json").read_bytes())["rows"]
        for directory in (stage_directory, stored_directory)
    )
    assert_contains(rows, stored_rows)
    if name == "judge":
        assert_contains(*(read_jsonl(each / "verdicts.jsonl") for each in (stage_directory, stored_directory)))


@pytest.mark.slow
def test_calibrated_moderator_decides_through_the_python_api():
    with Moderator.load(get_directory("train_calibrated") / "moderator") as moderator:
        decision = moderator.decide("What is 2 + 2?", [["<answer>4</answer>"] * 3], max_rounds=1)
    assert (decision.stop, decision.answer) == (True, "4")
    assert 0.5 < decision.confidence < 1


@pytest.mark.slow
def test_interrupted_training_resumes_from_its_checkpoint(run_command):
    stage_directory = get_directory("train_interrupted")
    stored_rows = read_jsonl(stage_directory / "metrics.jsonl")
    assert [row["step"] for row in stored_rows] == [0, 1, 2, 3]
    assert run_command("train_interrupted") == stage_directory
    rows = read_jsonl(stage_directory / "metrics.jsonl")
    assert [row["step"] for row in rows] == list(range(7))
    assert rows[:3] == stored_rows[:3]
    # Step 3 follows the checkpoint, so it is repeated: the same weights, data position and samples give these values.
    for metric in ("reward/total", "actor/grad_norm"):
        assert rows[3][metric] == pytest.approx(stored_rows[3][metric], rel=1e-3)
    assert ModeratorMetadata.load(stage_directory / "moderator").training == stage_directory.name


@pytest.mark.parametrize(("name", "section"), [("rollout", "debaters"), ("eval_prompted", "moderator")])
def test_stored_work_is_reused_only_for_the_server_that_gave_it(run_command, capsys, name, section):
    other_server = f"{section}.base_url=http://127.0.0.1:1/v1"
    assert main([*COMMANDS[name]["arguments"], other_server]) == 1
    assert "unexpected request" in capsys.readouterr().err
    run_command(name, other_server, f"{section}.original_url=http://127.0.0.1:18431/v1")
