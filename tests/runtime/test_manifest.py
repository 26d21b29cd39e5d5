import pytest

from metamod.manifest import FILE_NAME, find_manifest, read_manifest
from support.panels import read_result_rows

REPLAY = ["eval", "eval.policies=[vote]"]


@pytest.fixture
def rollout_directory(metamod, server):
    return metamod("rollout", "data.test=[sums]", "data.limit=2", *server.overrides()).directory


def test_manifest_of_a_source_directory_is_read_as_that_of_a_stage(rollout_directory, server):
    manifest = find_manifest(rollout_directory)
    assert manifest == read_manifest(rollout_directory)
    assert (manifest.stage, manifest.complete, manifest.counts["debates"]) == ("rollout", True, 2)
    assert manifest.settings["debaters"]["base_url"] == server.url


@pytest.mark.parametrize("content", ["{}", "[1]", '{"format": 9}', '{"format": "jsonl", "stage": "rollout"}'])
def test_manifest_of_another_tool_is_ignored_in_a_source(metamod, rollout_directory, content):
    (rollout_directory / FILE_NAME).write_text(content)
    assert find_manifest(rollout_directory) is None
    result = metamod(*REPLAY, f"data.test=[{rollout_directory}]")
    assert read_result_rows(result.directory)["vote"]["debates"] == 2


def test_truncated_manifest_of_a_source_is_reported(metamod, rollout_directory):
    path = rollout_directory / FILE_NAME
    path.write_bytes(path.read_bytes()[:100])
    assert f"{path} is not valid JSON" in metamod(*REPLAY, f"data.test=[{rollout_directory}]", code=1).err
