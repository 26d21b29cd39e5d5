import json

import msgspec
import pytest


@pytest.fixture(params=["mine", "Zoë's presets, v=2"])
def config_directory(request, tmp_path):
    presets = tmp_path / request.param / "preset"
    presets.mkdir(parents=True)
    for name, n in (("pair", 2), ("four", 4)):
        text = f"# @package _global_\ndebate: {{n: {n}, rounds: 1}}\ndata: {{train: [sums], limit: 2}}\n"
        (presets / f"{name}.yaml").write_text(text)
    return presets.parent


def test_later_preset_overrides_the_earlier_one(metamod, config_directory):
    def load_config(presets):
        return msgspec.yaml.decode(
            metamod("rollout", "--cfg", "--config-dir", config_directory, f"preset={presets}").out
        )

    demo, combined = load_config("demo"), load_config("[demo,pair]")
    assert (combined["debate"]["n"], combined["data"]["limit"], combined["debaters"]) == (2, 2, demo["debaters"])
    assert load_config("[pair,demo]")["data"]["limit"] == demo["data"]["limit"]


def test_sweep_runs_each_user_preset(metamod, config_directory, server):
    result = metamod("rollout", "-m", "--config-dir", config_directory, "preset=pair,four", *server.overrides())
    manifests = [
        json.loads((config_directory / line / "manifest.json").read_text()) for line in result.out.splitlines()
    ]
    assert [manifest["settings"]["debate"]["n"] for manifest in manifests] == [2, 4]


def test_unknown_preset_error_lists_user_presets(metamod, config_directory):
    assert "pair" in metamod("rollout", "--config-dir", config_directory, "preset=pear", code=1).err
