import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

from metamod.cli import main
from metamod.runtime.ray_session import prepare_environment
from metamod.settings import RaySettings
from support.models import save_tiny_model
from support.server import LoopbackServer

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")
prepare_environment(RaySettings(address=None, start_timeout=1, logs=False))  # before any test module imports Ray


@pytest.fixture(scope="session")
def shared_data():
    """Public benchmarks and recorded debates, which are not part of the repository."""
    if not (directory := os.environ.get("METAMOD_DATA")):
        pytest.skip("METAMOD_DATA names no directory of public data")
    return Path(directory).absolute()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    pytest.importorskip("torch", reason="the base install cannot run a model")
    return save_tiny_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def server():
    with LoopbackServer() as loopback_server:
        yield loopback_server


@dataclass
class CommandResult:
    code: int
    out: str
    err: str

    @property
    def directory(self):
        return Path(self.out.splitlines()[-1])


@pytest.fixture
def metamod(tmp_path, capsys):
    """Return a function that runs a command in this process with its own `out`, and asserts its exit code."""

    def run_command(command, *overrides, code=0):
        capsys.readouterr()
        result = CommandResult(main([command, f"out={tmp_path / 'runs'}", *map(str, overrides)]), *capsys.readouterr())
        assert result.code == code, result.err
        return result

    return run_command


@pytest.fixture
def write_preset(tmp_path):
    """Write a preset, and return the arguments that select it."""

    def write_file(text, preceding_presets=()):
        (tmp_path / "lab" / "preset").mkdir(parents=True, exist_ok=True)
        (tmp_path / "lab" / "preset" / "mine.yaml").write_text(f"# @package _global_\n{text}\n")
        return [f"--config-dir={tmp_path / 'lab'}", f"preset=[{','.join([*preceding_presets, 'mine'])}]"]

    return write_file


@pytest.fixture
def endpoint_job(server):
    return [*server.overrides(), "data.test=[sums]", "data.limit=2"]
