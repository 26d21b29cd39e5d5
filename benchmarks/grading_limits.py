"""Worst-case grading time on pathological replies of growing length, and on a formula that times out in sympy.

python benchmarks/grading_limits.py
"""

import time

from metamod.answers import GRADERS, grade, timeouts
from metamod.records import AnswerKind

FRAGMENTS = ["9", "1,", "{", "$", " ", "\n", "(A) ", "answer is ", "<answer>", "<think>", r"\boxed{", r"\frac{1}{", "é"]


def measure_seconds(reply: str, kind: AnswerKind) -> float:
    start = time.perf_counter()
    grade(reply, "1", kind, ("1", "2"))
    return time.perf_counter() - start


def main() -> None:
    print("| reply | worst seconds |\n|---|--:|")
    tower_seconds = measure_seconds(r"\boxed{9^{9^{9^9}}}", "math")
    print(f"| `9^{{9^{{9^9}}}}`, with the start of Math-Verify ({timeouts()} timeout) | {tower_seconds:.2f} |")
    for length in (10**3, 10**4, 10**5, 10**6, 10**7):
        replies = (fragment * (length // len(fragment)) for fragment in FRAGMENTS)
        max_seconds = max(measure_seconds(reply, kind) for reply in replies for kind in GRADERS)
        print(f"| {length:,} characters | {max_seconds:.3f} |")


if __name__ == "__main__":
    main()
