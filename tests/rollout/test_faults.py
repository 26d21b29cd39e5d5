"""After any fault, a rollout ends with the same debates as a run without faults."""

import asyncio
import json
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from aiohttp import web

from metamod.models import retry
from metamod.models.base import HEALTH_CHECK
from metamod.runtime.ray_session import use_private_home
from support.debates import read_rollout
from support.server import DROP, build_completion, build_error_response, get_prompt, guess_sum

DEBATE_COUNT = 40


@pytest.fixture
def base_overrides(server):
    return ["data.train=[sums]", f"data.limit={DEBATE_COUNT}", "debaters.concurrency=4", *server.overrides()]


@pytest.fixture
def expected_debates(metamod, server, base_overrides, tmp_path):
    debates = read_rollout(metamod("rollout", *base_overrides, f"out={tmp_path / 'clean'}").directory)
    server.requests.clear()
    return debates


@pytest.fixture
def start_driver(base_overrides, tmp_path):
    processes = []

    def start_process(*overrides, wrapper=()):
        command = [
            *wrapper,
            sys.executable,
            "-m",
            "metamod",
            "rollout",
            *base_overrides,
            f"out={tmp_path / 'runs'}",
            *overrides,
        ]
        processes.append(psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield start_process
    for process in processes:
        if process.poll() is None:
            process.kill()


@pytest.fixture
def inject_at_midpoint(server, expected_debates):
    """Block the server after half of the requests. The returned function then calls `inject_fault`, and unblocks it."""
    is_unblocked = threading.Event()

    async def reply(body):
        while not is_unblocked.is_set() and len(server.requests) > 9 * DEBATE_COUNT // 2:
            await asyncio.sleep(0.01)
        return guess_sum(body)

    def inject_when_blocked(inject_fault):
        wait_until(lambda: len(server.requests) > 9 * DEBATE_COUNT // 2)
        result = inject_fault()
        is_unblocked.set()
        return result

    server.reply = reply
    return inject_when_blocked


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def read_debates(tmp_path):
    (stage_directory,) = (tmp_path / "runs" / "rollout").iterdir()
    return read_rollout(stage_directory)


def find_descendants(process, name):
    matches = set()
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if name in " ".join(child.cmdline()):
                matches.add(child)
    return matches


def have_exited(processes):
    try:
        return all(not process.is_running() or process.status() == psutil.STATUS_ZOMBIE for process in processes)
    except psutil.NoSuchProcess:
        return False


def test_transient_failures_do_not_change_the_debates(metamod, server, base_overrides, expected_debates, monkeypatch):
    monkeypatch.setattr(retry, "compute_retry_delay", lambda state: 0)
    rng = random.Random(0)
    faults = [lambda: web.Response(status=429), lambda: web.Response(status=500), lambda: DROP]
    server.reply = lambda body: rng.choice(faults)() if rng.random() < 0.1 else guess_sum(body)
    assert read_rollout(metamod("rollout", *base_overrides).directory) == expected_debates
    assert len(server.requests) > 1.05 * 9 * DEBATE_COUNT


def test_failed_generation_is_not_stored(metamod, server, base_overrides, expected_debates):
    server.reply = lambda body: build_completion("So far", "error") if body["seed"] % 50 == 0 else guess_sum(body)
    debates = read_rollout(metamod("rollout", *base_overrides, "debaters.retries=0", code=1).directory)
    assert 0 < len(debates) < DEBATE_COUNT and debates.items() <= expected_debates.items()
    server.reply = guess_sum
    assert read_rollout(metamod("rollout", *base_overrides).directory) == expected_debates


def test_refusals_are_counted_and_have_no_answer(metamod, server, base_overrides):
    server.reply = lambda body: build_completion("<answer>1</answer>", "content_filter")
    result = metamod(
        "eval", *base_overrides, "data.train=[]", "data.test=[sums]", "data.limit=2", "eval.policies=[vote]"
    )
    assert "0 truncated, 0 unparsed, 12 identical, 18 refused" in result.err
    assert "18 were refusals" in result.err
    assert json.loads((result.directory / "results.json").read_text())["rows"][0]["unanswered"] == 2


@pytest.mark.parametrize("status", [403, 500])
def test_rerun_completes_when_many_questions_always_fail(metamod, server, base_overrides, tmp_path, status):
    question_path = tmp_path / "questions.csv"
    question_path.write_text("question,answer\n" + "".join(f"What is {n} + 7?,{n + 7}\n" for n in range(600)))
    server.reply = lambda body: (
        build_error_response(status, "flagged") if "0 + 7" in get_prompt(body) else guess_sum(body)
    )
    overrides = [f"data.train=[{question_path}]", "data.limit=null", "debate={n: 1, rounds: 1}", "debaters.retries=0"]
    for new_count in (540, 0):
        result = metamod("rollout", *base_overrides, *overrides, code=1)
        assert f"540 debates ({new_count} new, 60 failed)" in result.err


def test_endpoint_that_dies_ends_the_run_early(metamod, server, base_overrides, monkeypatch):
    monkeypatch.setattr(retry, "compute_retry_delay", lambda state: 0)
    server.reply = lambda body: guess_sum(body) if len(server.requests) < 20 else web.Response(status=503, text="down")
    result = metamod("rollout", *base_overrides, "data.limit=900", "debate={n: 1, rounds: 1}", code=1)
    assert "health check" in result.err and "down" in result.err
    assert 3 <= server.prompts.count(HEALTH_CHECK.prompt) <= 6
    assert len(set(server.prompts)) < 100


@pytest.mark.slow
def test_replica_forwards_its_log_and_passes_the_health_check(metamod, server, base_overrides):
    def reply(body):
        if "seed" in body:
            return build_error_response(400, 'Unknown name "seed"')
        return "2" if get_prompt(body) == HEALTH_CHECK.prompt else build_error_response(400, "flagged")

    server.reply = reply
    result = metamod("rollout", *base_overrides, "data.limit=60", "debaters.replicas=1", code=1)
    assert result.err.count("scripted does not accept seed") == 1
    assert "60 debates failed" in result.err


def test_debate_on_a_truncated_line_is_generated_again(metamod, server, base_overrides, expected_debates):
    (file,) = metamod("rollout", *base_overrides).directory.glob("*.jsonl")
    file.write_bytes(file.read_bytes()[:-50])
    server.requests.clear()
    assert read_rollout(metamod("rollout", *base_overrides).directory) == expected_debates
    assert len(server.requests) == 9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal_number", "overrides"),
    [
        (signal.SIGKILL, []),
        (signal.SIGKILL, ["debaters.replicas=1"]),
        (signal.SIGINT, ["debaters.replicas=1"]),
        (signal.SIGTERM, []),
    ],
)
def test_killed_driver_leaves_no_process_and_a_rerun_resumes(
    metamod,
    server,
    base_overrides,
    expected_debates,
    start_driver,
    inject_at_midpoint,
    tmp_path,
    signal_number,
    overrides,
):
    # A background job of a shell ignores SIGINT, and its children would inherit that.
    driver = start_driver(*overrides, wrapper=["env", "--default-signal=INT"])

    def kill_driver():
        # Ray's two idle agents spend a minute trying to report their raylet's death, and then exit.
        children = set(driver.children(recursive=True)) - find_descendants(driver, "Agent")
        driver.send_signal(signal_number)
        return children, driver.communicate(timeout=60)[1]

    children, stderr = inject_at_midpoint(kill_driver)
    assert signal_number == signal.SIGKILL or (driver.returncode == 130 and "Traceback" not in stderr), stderr
    wait_until(lambda: have_exited(children))
    stored_count = len(read_debates(tmp_path))
    assert 0 < stored_count < DEBATE_COUNT
    server.requests.clear()
    assert read_rollout(metamod("rollout", *base_overrides).directory) == expected_debates
    assert len(server.requests) == 9 * (DEBATE_COUNT - stored_count)


@pytest.mark.slow
def test_work_of_a_dead_actor_is_redone_within_the_run(expected_debates, start_driver, inject_at_midpoint, tmp_path):
    driver = start_driver("debaters.replicas=1")
    inject_at_midpoint(lambda: find_descendants(driver, "Replica").pop().kill())
    assert "a replica died" in driver.communicate(timeout=180)[1]
    assert driver.returncode == 0
    assert read_debates(tmp_path) == expected_debates


@pytest.mark.slow
def test_a_run_on_two_nodes_survives_losing_one(
    expected_debates, start_driver, inject_at_midpoint, tmp_path, monkeypatch
):
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory(prefix="mm", dir="/tmp", ignore_cleanup_errors=True) as home:
        monkeypatch.setenv("RAY_TMPDIR", home)
        node = {"num_cpus": 1, "object_store_memory": 100 << 20}
        health_check_config = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        with use_private_home(Path(home)):
            head = node | {"include_dashboard": False, "_system_config": health_check_config}
            cluster = Cluster(initialize_head=True, head_node_args=head)
            second = cluster.add_node(**node)
        try:
            raylet = psutil.Process(second.all_processes["raylet"][0].process.pid)
            driver = start_driver("debaters.replicas=2", f"ray.address={cluster.address}")

            def remove_node():
                wait_until(lambda: find_descendants(raylet, "Replica"))
                cluster.remove_node(second, allow_graceful=False)

            inject_at_midpoint(remove_node)
            stderr = driver.communicate(timeout=180)[1]
        finally:
            cluster.shutdown()
    assert driver.returncode == 0, stderr
    assert read_debates(tmp_path) == expected_debates


@pytest.mark.slow
def test_two_commands_on_one_directory_generate_once(server, expected_debates, start_driver, tmp_path):
    drivers = [start_driver(), start_driver()]
    assert [(driver.communicate(timeout=60), driver.returncode)[1] for driver in drivers] == [0, 0]
    assert read_debates(tmp_path) == expected_debates
    assert len(server.requests) == 9 * DEBATE_COUNT


@pytest.mark.slow
def test_full_disk_is_reported_and_a_rerun_resumes(metamod, base_overrides, expected_debates, start_driver, tmp_path):
    driver = start_driver(wrapper=["prlimit", "--fsize=30000"])
    assert "the disk is full" in driver.communicate(timeout=60)[1]
    assert 0 < len(read_debates(tmp_path)) < DEBATE_COUNT
    assert read_rollout(metamod("rollout", *base_overrides).directory) == expected_debates
