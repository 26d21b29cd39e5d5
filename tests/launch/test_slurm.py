"""The Slurm script with real Ray nodes, and mocks of Slurm."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.allocation import EXIT_CODE, SCRIPT

UNSHARE_COMMAND = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
JOB_ID = str(os.getpid())


def build_environment(*directories):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "SLURM"))}
    return inherited | {
        "PATH": os.pathsep.join(map(str, [*directories, Path(sys.executable).parent, os.environ["PATH"]])),
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "SLURM_JOB_ID": JOB_ID,
        "SLURM_JOB_NUM_NODES": "2",
        "SLURM_CPUS_ON_NODE": "1",
        "SLURMD_NODENAME": "first",
        "ROCR_VISIBLE_DEVICES": "0",
    }


def list_ray_directories():
    return list(Path("/tmp").glob(f"ray-{JOB_ID}.*"))


@pytest.fixture(scope="module", autouse=True)
def _remove_ray_directories():
    yield
    for directory in list_ray_directories():
        shutil.rmtree(directory)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE_COMMAND, "true"]).returncode:
        pytest.skip("this system does not let a user create namespaces")
    directory = tmp_path_factory.mktemp("slurm")
    command = [*UNSHARE_COMMAND, sys.executable, "-m", "support.allocation", "allocate", directory]
    result = subprocess.run(command, env=build_environment(), capture_output=True, text=True, timeout=600)
    assert (directory / "observations.json").exists(), result.stderr
    return SimpleNamespace(
        result=result, directory=directory, observations=json.loads((directory / "observations.json").read_text())
    )


@pytest.mark.slow
class TestOnTwoNodes:
    def test_runs_the_command_and_returns_its_exit_code(self, job):
        rollout = job.observations["rollout"]
        assert rollout["code"] == 0, rollout["err"]
        files = Path(rollout["out"].splitlines()[-1]).glob("*.jsonl")
        assert sum(file.read_bytes().count(b"\n") for file in files) == 8
        assert job.result.returncode == EXIT_CODE

    def test_each_node_has_its_own_allocation(self, job):
        assert job.observations["slots"] == [[1, 0], [3, 2]]

    def test_sigterm_reaches_the_commands_handler(self, job):
        assert job.observations["terminated"] == [True]

    def test_workers_do_not_inherit_rocr_visible_devices(self, job):
        assert "ROCR_VISIBLE_DEVICES" not in job.observations["worker env"]

    def test_head_node_sends_no_http_request(self, job):
        logs = [
            log for directory in list_ray_directories() for log in directory.glob("session_latest/logs/dashboard.log")
        ]
        assert any("Usage reporting is disabled" in log.read_text() for log in logs)  # the reporting module has run
        assert not (job.directory / "contacted").exists(), (job.directory / "contacted").read_text()

    def test_workers_have_the_users_home_and_ray_leaves_nothing_in_it(self, job):
        assert job.observations["worker env"]["HOME"] == str(job.directory / "home")
        assert not list((job.directory / "home").glob("*ray*"))

    def test_the_token_is_in_no_command_line_and_no_file(self, job):
        assert sum("raylet/raylet" in command for command in job.observations["commands"]) == 2
        files = [
            file for directory in (*list_ray_directories(), job.directory / "runs") for file in directory.rglob("*")
        ]
        texts = [file.read_text(errors="replace") for file in files if file.is_file()]
        texts += [
            *job.observations["commands"],
            job.result.stdout,
            job.result.stderr,
            job.observations["rollout"]["err"],
        ]
        assert not any(job.observations["token"] in text for text in texts)

    @pytest.mark.parametrize(
        ("case", "expected_text"), [("unshared", "second cannot see"), ("no token", "RAY_AUTH_TOKEN")]
    )
    def test_misconfiguration_is_a_one_line_error_before_any_request(self, job, case, expected_text):
        result = job.observations[case]
        assert (result["code"], result["requests"]) == (1, 0)
        # Ray adds a warning of its own when, as here, there is no default route.
        (line,) = (line for line in result["err"].splitlines() if "network_util.cc" not in line)
        assert expected_text in line


@pytest.mark.parametrize("failing_program", ["ray", "srun"])
def test_a_node_that_does_not_start_fails_the_job(tmp_path, failing_program):
    head = 'for word; do [[ $word != --temp-dir=* ]] || echo "first:1" >"${word#*=}/ray_current_cluster"; done'
    mock_scripts = {"ray": f"{head}; echo This command will now block", "metamod": "echo ran"} | {
        failing_program: "echo oops >&2; exit 1"
    }
    mock_scripts["python"] = f'if [[ $1 == -m ]]; then exec ray "$@"; else echo "{tmp_path}"; fi'  # its sys.prefix
    (bin_path := tmp_path / "bin").mkdir()
    for name, text in mock_scripts.items():
        (bin_path / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
        (bin_path / name).chmod(0o755)
    result = subprocess.run(
        [SCRIPT, "rollout"], env=build_environment(bin_path), capture_output=True, text=True, timeout=60
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("oops\nerror: Ray did not start on every node")
