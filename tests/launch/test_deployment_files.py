"""Consistency of the KubeRay job, the Docker image and the version pins."""

import re
import shlex
import tomllib
from pathlib import Path

import msgspec
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from metamod.cli import COMMANDS
from metamod.settings.load import load_settings
from metamod.utils.extras import VERL_OVERRIDES

ROOT = Path(__file__).parents[2]
JOB = msgspec.yaml.decode((ROOT / "launch" / "rayjob.yaml").read_bytes())["spec"]
POD = JOB["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]


def read_pins(device):
    lines = (ROOT / "constraints" / f"{device}.txt").read_text().splitlines()
    return dict(re.fullmatch(r"([\w.-]+)==([\w.]+)", line).groups() for line in lines)


def test_the_jobs_command_is_valid_and_writes_to_the_shared_volume():
    program, command, *overrides = shlex.split(JOB["entrypoint"])
    settings = load_settings(overrides)
    assert (program, settings.ray.address) == ("metamod", "auto")
    assert command in COMMANDS
    (claim,) = (volume["name"] for volume in POD["volumes"] if "persistentVolumeClaim" in volume)
    (mount,) = (mount["mountPath"] for mount in POD["containers"][0]["volumeMounts"] if mount["name"] == claim)
    assert Path(settings.out).is_relative_to(mount)


def test_uv_overrides_are_the_same_in_the_project_the_error_message_and_the_docs():
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = pyproject["project"]["optional-dependencies"]
    assert list(VERL_OVERRIDES) == pyproject["tool"]["uv"]["override-dependencies"]
    assert set(VERL_OVERRIDES) <= {*extras["local"], *extras["train"]}
    assert shlex.join(VERL_OVERRIDES) in (ROOT / "docs" / "cluster.md").read_text()


def test_job_has_the_ray_version_and_user_of_the_image():
    assert JOB["rayClusterSpec"]["rayVersion"] == read_pins("gpu")["ray"]
    assert f"\nUSER {POD['securityContext']['fsGroup']}\n" in (ROOT / "docker" / "Dockerfile").read_text()


@pytest.mark.parametrize(("device", "extras"), [("cpu", ["local", "train"]), ("gpu", ["local", "train", "vllm"])])
def test_every_dependency_has_a_pin_that_it_allows(device, extras):
    project, pins = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"], read_pins(device)
    requirements = project["dependencies"] + [
        line for extra in extras for line in project["optional-dependencies"][extra]
    ]
    for requirement in map(Requirement, requirements):
        if (name := canonicalize_name(requirement.name)) != "metamod":
            assert name in pins and pins[name] in requirement.specifier, f"{requirement}: run make pins"
