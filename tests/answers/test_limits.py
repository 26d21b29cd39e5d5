"""Pathological replies, and the process that runs Math-Verify."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from metamod.answers import GRADERS, extract_answer, grade, timeouts
from metamod.runtime.ray_session import Slots, open_ray_session
from metamod.settings.load import load_settings

POWER_TOWER = r"\boxed{9^{9^{9^9}}}"
PATHOLOGICAL_FRAGMENTS = [
    "9",
    "1,",
    "{",
    "(",
    "$",
    " ",
    "\n",
    "A ",
    "answer is ",
    "<answer>",
    r"\boxed{",
    r"\frac{1}{",
    "1 or ",
    "\\",
]


def write_script(tmp_path, body):
    """Write a script without a `__main__` guard, and return the command that runs it."""
    path = tmp_path / "script.py"
    path.write_text(f"import os, sys\nfrom metamod.answers import grade\n{body}")
    return [sys.executable, path]


@pytest.mark.parametrize("fragment", PATHOLOGICAL_FRAGMENTS)
def test_tag_is_parsed_after_a_long_repeated_fragment(fragment):
    assert extract_answer(fragment * 100_000 + ". <answer>7</answer>", "number") == "7"


@pytest.mark.slow
@pytest.mark.parametrize("kind", GRADERS)
def test_long_pathological_replies_are_incorrect(kind):
    gold = {"choice": "B", "boolean": "yes"}.get(kind, "7")
    for fragment in PATHOLOGICAL_FRAGMENTS:
        assert not grade(fragment * 200_000, gold, kind, ("x", "y"))
        assert not grade(f"<answer>{fragment * 200_000}</answer>", gold, kind, ("x", "y"))


def test_plain_answers_need_no_sympy_and_no_process(tmp_path):
    body = r"""
import psutil
assert grade(r"\boxed{\frac{1}{2}}", "0.5", "math") and not grade(r"\boxed{2\sqrt{3}}", r"3\pi", "math")
assert "sympy" not in sys.modules and not psutil.Process().children()
"""
    subprocess.run(write_script(tmp_path, body), check=True)


@pytest.mark.slow
def test_grading_works_on_threads_and_in_an_event_loop():
    def grade_replies(exponent):
        return [grade(rf"\boxed{{\log_2({2**exponent})}}", gold, "math") for gold in (f"{exponent}", f"{exponent + 1}")]

    async def grade_in_event_loop():
        return grade_replies(9)

    with ThreadPoolExecutor(2) as executor:
        assert list(executor.map(grade_replies, range(1, 9))) == [[True, False]] * 8
    assert asyncio.run(grade_in_event_loop()) == [True, False]


@pytest.mark.slow
def test_timeout_is_counted_and_the_next_comparison_succeeds():
    initial_count = timeouts()
    with ThreadPoolExecutor(1) as executor:
        assert not executor.submit(grade, POWER_TOWER, "1", "math").result()
    assert timeouts() == initial_count + 1
    assert grade("√18", "3√2", "math")
    assert timeouts() == initial_count + 1


@pytest.mark.slow
def test_a_forked_child_gets_its_own_worker(tmp_path):
    body = """
assert grade("√8", "2√2", "math")
if not os.fork():
    os._exit(0 if grade("√12", "2√3", "math") else 1)
assert grade("√20", "2√5", "math") and os.wait()[1] == 0
"""
    assert subprocess.run(write_script(tmp_path, body), check=True, capture_output=True).stderr == b""


@pytest.mark.slow
def test_workers_exit_when_the_caller_is_killed_during_a_comparison(tmp_path):
    body = f"print(grade('√8', '2√2', 'math'), flush=True)\ngrade({POWER_TOWER!r}, '1', 'math')\nsys.stdin.read()"
    with subprocess.Popen(
        write_script(tmp_path, body), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as caller:
        assert caller.stdout.readline() == b"True\n"
        workers = psutil.Process(caller.pid).children(recursive=True)
        os.kill(caller.pid, 9)
        # The workers share this pipe, so it closes only after all of them have exited.
        assert caller.communicate(timeout=30)[1] == b""
    assert len(workers) == 2


@pytest.mark.slow
def test_grading_works_off_the_main_thread_of_a_ray_actor():
    class GradingActor:
        def grade_replies(self):
            assert threading.current_thread() is not threading.main_thread()
            return grade("√8", "2√2", "math"), grade(POWER_TOWER, "1", "math"), timeouts()

    with open_ray_session(load_settings().ray, Slots(cpus=1)):
        import ray

        actor = ray.remote(max_concurrency=2)(GradingActor).remote()
        assert ray.get(actor.grade_replies.remote()) == (True, False, 1)
