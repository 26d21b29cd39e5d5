import pytest

from metamod.settings.load import load_settings
from metamod.settings.sweep import launch_sweep


@pytest.mark.parametrize(
    ("overrides", "expected_name", "is_default"),
    [
        ([], "debate-3", True),
        (["debate.protocol=debate", "debate.rounds=3"], "debate-3", False),
        (["debate.protocol=cascade", "debate.rounds=2"], "cascade-2", False),
    ],
)
def test_interpolation_reads_the_protocol_and_rounds(tmp_path, overrides, expected_name, is_default):
    settings = load_settings([f"out={tmp_path}/${{debate.protocol}}-${{debate.rounds}}", *overrides])
    assert settings.out == str(tmp_path / expected_name)
    assert settings.debate.rounds_is_default is settings.debate.protocol_is_default is is_default


def test_sweep_directory_interpolates_the_default_rounds(tmp_path):
    overrides = [f"out={tmp_path}/${{debate.rounds}}", "debate.n=2,4"]
    sweep_directory, results = launch_sweep(overrides, None, lambda config: config.debate.n)
    assert sweep_directory.is_relative_to(tmp_path / "3")
    assert [panel_size for _, panel_size in results] == [2, 4]
