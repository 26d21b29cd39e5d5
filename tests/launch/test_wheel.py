"""The package as users get it: built into a wheel, outside the checkout, with none of the extras."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PACKAGE_DIRECTORIES = {"pipeline/metamod": "metamod", "conf": "metamod/conf"}
# A module that is None in sys.modules can be neither found nor imported.
WITHOUT_EXTRAS = """
import os, sys
sys.modules.update(dict.fromkeys(["accelerate", "deepspeed", "peft", "ray", "torch", "transformers", "verl", "vllm"]))
import metamod.cli, metamod.conf
assert all(module.__file__.startswith(os.environ["PYTHONPATH"]) for module in (metamod.cli, metamod.conf))
sys.exit(metamod.cli.main())
"""


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in PACKAGE_DIRECTORIES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(*source.glob("dist/*.whl")) as wheel:
        wheel.extractall(site)
    return site


@pytest.fixture
def run_command(site_directory, tmp_path):
    def run_command(*arguments):
        command, env = (
            [sys.executable, "-c", WITHOUT_EXTRAS, *arguments],
            os.environ | {"PYTHONPATH": str(site_directory)},
        )
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run_command


def test_the_wheel_has_every_file(site_directory):
    expected = [
        site_directory / target / file.relative_to(ROOT / source)
        for source, target in PACKAGE_DIRECTORIES.items()
        for file in (ROOT / source).rglob("[!.]*")
        if file.is_file() and "__pycache__" not in file.parts
    ]
    assert len(expected) > 100
    assert [file for file in expected if not file.exists()] == []


def test_debates_over_an_endpoint_and_their_replay_need_no_extra(run_command, server):
    result = run_command("eval", "data.test=[sums]", "data.limit=6", "eval.policies=[vote,oracle]", *server.overrides())
    assert result.returncode == 0, result.stderr
    stage_directory = Path(result.stdout.splitlines()[-1])
    assert {row["policy"] for row in json.loads((stage_directory / "results.json").read_text())["rows"]} == {
        "vote",
        "oracle",
    }
    assert "oracle" in (stage_directory / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (["rollout", "debaters.backend=transformers"], "local"),
        (["rollout", "debaters.backend=vllm"], "vllm"),
        (["rollout", "debaters.backend=openai", "debaters.base_url=http://127.0.0.1:1", "ray.address=auto"], "local"),
        (["train"], "train"),
    ],
)
def test_a_missing_extra_prints_its_install_command(run_command, tmp_path, arguments, extra):
    (tmp_path / "config.json").write_text("{}")
    models = [f"{section}.model={tmp_path}" for section in ("debaters", "moderator")]
    result = run_command(*arguments, *models, "data.train=[sums]", "data.limit=4")
    assert result.returncode == 1
    assert f"--override - 'metamod[{extra}] @ " in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
