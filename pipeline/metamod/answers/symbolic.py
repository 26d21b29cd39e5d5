"""Runs Math-Verify in worker processes, since only a process can be interrupted while it evaluates 9^9^9^9.

A worker is a plain script, not `multiprocessing`, which would import the caller's `__main__` again and which
daemonic workers may not use. It exits when its standard input closes, however the caller dies.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

MAX_WORKERS = 4  # each holds a copy of sympy

_Worker = subprocess.Popen[bytes]


class _WorkerPool:
    """Workers start on demand, one for each concurrent caller."""

    def __init__(self) -> None:
        self.semaphore = threading.Semaphore(MAX_WORKERS)
        self.lock = threading.Lock()
        self.workers: set[_Worker] = set()
        self.idle_workers: list[_Worker] = []
        self.timeout_count = 0

    def compare_formulas(self, first: str, second: str) -> bool | None:
        with self.semaphore:
            worker = self._acquire_worker()
            assert worker.stdin and worker.stdout
            try:
                worker.stdin.write(json.dumps([first, second]).encode() + b"\n")
                line = worker.stdout.readline()
                if not line:
                    raise RuntimeError(f"the Math-Verify process exited with status {worker.wait()}")
            except BaseException:
                self._stop_worker(worker)  # its late response would be read as that of the next request
                raise
            self.idle_workers.append(worker)
        is_equal: bool | None = json.loads(line)
        return is_equal

    def stop_workers(self) -> None:
        for worker in list(self.workers):
            self._stop_worker(worker)

    def _acquire_worker(self) -> _Worker:
        with self.lock:
            while self.idle_workers:
                if (worker := self.idle_workers.pop()).poll() is None:
                    return worker
                self._stop_worker(worker)
            worker = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("verifier.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                env=os.environ | {"PYTHONHASHSEED": "0"},  # sympy iterates over sets, so its results could vary
                start_new_session=True,  # Ctrl-C is the caller's to handle
            )
            self.workers.add(worker)
            return worker

    def _stop_worker(self, worker: _Worker) -> None:
        self.workers.discard(worker)
        _close_pipes(worker)
        with suppress(subprocess.TimeoutExpired):
            worker.wait(timeout=1)


_pool = _WorkerPool()


def are_equal(first: str, second: str) -> bool:
    """Return Math-Verify's result. A timeout is counted, and returns False."""
    is_equal = _compare_cached(first, second)
    if is_equal is None:
        with _pool.lock:
            _pool.timeout_count += 1
    return bool(is_equal)


def timeouts() -> int:
    """Return the number of comparisons that have timed out in this process."""
    return _pool.timeout_count


@lru_cache(maxsize=1 << 15)
def _compare_cached(first: str, second: str) -> bool | None:
    return _pool.compare_formulas(first, second)


def _close_pipes(worker: _Worker) -> None:
    for pipe in (worker.stdin, worker.stdout):
        assert pipe
        pipe.close()


def _reset_pool_in_child() -> None:
    """Close the inherited pipes, so that a forked child neither uses its parent's workers nor keeps them alive."""
    global _pool
    for worker in _pool.workers:
        _close_pipes(worker)
        worker.poll()  # marks it as exited in this process, which avoids a ResourceWarning
    _pool = _WorkerPool()


os.register_at_fork(after_in_child=_reset_pool_in_child)
atexit.register(lambda: _pool.stop_workers())
