"""The worker of `symbolic`: reads a JSON pair of formulas per line, and writes true, false, or null for a timeout.

A forked child does the work under timers that kill it, even inside one long C call. Its parent has Math-Verify
loaded, so the next child is ready at once.
"""

import json
import logging
import os
import resource
import select
import signal
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

from latex2sympy2_extended import NormalizationConfig
from math_verify import LatexExtractionConfig, parse, verify
from math_verify.grader import is_relation
from sympy import Interval, Tuple

CPU_SECONDS = 1.5  # the limit that normally applies, so that a busy machine gives the same results
WALL_SECONDS = 3.5
MEMORY_BYTES = 2 << 30

# Units are already removed, and Math-Verify's unit list would remove the variable from 2m or 3t.
_CONFIG = [
    LatexExtractionConfig(
        normalization_config=NormalizationConfig(
            basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="all", equations=False
        )
    )
]


@lru_cache(maxsize=1024)
def _parse_formula(formula: str) -> list[Any]:
    return list(parse(f"$${formula}$$", _CONFIG, parsing_timeout=None))


def _rank_strictness(parsed: list[Any]) -> int:
    if parsed and is_relation(parsed[0]):
        return 2
    return 1 if parsed and isinstance(parsed[0], Interval | Tuple) else 0


def compare_formulas(first: str, second: str) -> bool:
    """Pass the stricter formula as Math-Verify's gold argument, which makes the comparison symmetric."""
    lenient, strict = sorted((_parse_formula(first), _parse_formula(second)), key=_rank_strictness)
    return bool(verify(strict, lenient, timeout_seconds=None))


def serve_requests() -> None:
    for line in sys.stdin.buffer:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.setitimer(signal.ITIMER_REAL, WALL_SECONDS)
        is_equal = compare_formulas(*json.loads(line))
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_REAL, 0)
        os.write(1, b"true\n" if is_equal else b"false\n")


def supervise_child() -> None:
    while True:
        read_end, write_end = os.pipe()
        child_pid = os.fork()
        if not child_pid:
            serve_requests()
            return
        os.close(write_end)
        poller = select.poll()
        poller.register(0, select.POLLHUP)
        poller.register(read_end, select.POLLHUP)
        if 0 in dict(poller.poll()):
            os.kill(child_pid, signal.SIGKILL)
        os.close(read_end)
        if -os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) not in (signal.SIGPROF, signal.SIGALRM):
            return
        os.write(1, b"null\n")


if __name__ == "__main__":
    # Ignored and blocked signals are inherited from the caller.
    for signal_number in (signal.SIGPROF, signal.SIGALRM, signal.SIGCHLD, signal.SIGPIPE):
        signal.signal(signal_number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with suppress(ValueError):  # macOS rejects this limit
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    logging.disable(logging.WARNING)  # Math-Verify warns that its own time limit is off
    compare_formulas(r"\frac{x}{2}", "0.5x")  # the first parse is slow, and must not count against a limit
    supervise_child()
    os._exit(0)  # unloading sympy would keep the caller waiting
