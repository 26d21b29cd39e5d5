"""Errors and speed of our grader, Math-Verify and verl's scorers on the same labelled replies.

    python benchmarks/grading.py DATA [--show]

Each timing runs in a process of its own, so no cache survives from one repeat to the next. One synthetic pair is
graded first: imports and the start of our Math-Verify process are not timed.
"""

import argparse
import gzip
import json
import logging
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from string import ascii_uppercase

from metamod import answers

GradeFunction = Callable[[dict], bool]
FIRST_CALL_ROW = {"kind": "math", "response": r"$\boxed{\sqrt{68}}$", "gold": r"2\sqrt{17}", "choices": None}


def build_grader(name: str) -> GradeFunction:
    if name == "metamod":
        return lambda row: answers.grade(row["response"], row["gold"], row["kind"], row["choices"])
    return build_math_verify_grader() if name == "Math-Verify" else build_verl_grader(name.split()[1])


def build_math_verify_grader() -> GradeFunction:
    from math_verify import StringExtractionConfig, parse, verify

    def grade_row(row: dict) -> bool:
        gold, reply = row["gold"], row["response"]
        if row["kind"] == "number":
            return verify(parse(gold), parse(reply))
        if row["kind"] == "math":
            delimited = any(mark in gold.replace(r"\$", "") for mark in ("$", r"\boxed", r"\(", r"\["))
            return verify(parse(gold if delimited else f"${gold}$"), parse(reply))
        strings = ("Yes", "No", "yes", "no", "True", "False")
        if row["kind"] == "choice":
            strings = tuple(ascii_uppercase[: len(row["choices"])])
            reply = reply.replace("(", " ").replace(")", " ")  # it finds no letter in brackets
        config = [StringExtractionConfig(strings=strings)]
        return verify(parse(gold, config), parse(reply, config))

    return grade_row


def build_verl_grader(function_name: str) -> GradeFunction:
    from verl.utils.reward_score import gsm8k, math_dapo, math_reward, prime_math

    score = {
        "gsm8k": lambda reply, gold: gsm8k.compute_score(reply, gold, method="flexible"),  # strict needs "####"
        "math_reward": math_reward.compute_score,
        "math_dapo": lambda reply, gold: math_dapo.compute_score(reply, gold)["acc"],
        "prime_math": lambda reply, gold: prime_math.compute_score(reply, gold)[0],
    }[function_name]
    return lambda row: bool(score(row["response"], row["gold"].strip("$")))


# verl has no scorer for choices or for yes and no.
GRADER_NAMES = {
    "number": ["metamod", "Math-Verify", "verl gsm8k", "verl prime_math"],
    "math": ["metamod", "Math-Verify", "verl math_reward", "verl math_dapo", "verl prime_math"],
    "choice": ["metamod", "Math-Verify"],
    "boolean": ["metamod", "Math-Verify"],
}


def measure_grader(name: str, rows: list[dict]) -> tuple[list[bool], float]:
    logging.disable(logging.WARNING)
    grade_row = build_grader(name)
    grade_row(FIRST_CALL_ROW)
    start = time.perf_counter()
    grades = [grade_row(row) for row in rows]
    return grades, len(rows) / (time.perf_counter() - start)


def measure_in_subprocess(name: str, rows: list[dict]) -> tuple[list[bool], float]:
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(measure_grader, name, rows).result()


def read_jsonl(path: Path) -> list[dict]:
    with gzip.open(path, "rb") as lines:
        return [json.loads(line) for line in lines]


def sample_debate_replies(data_directory: Path, kind: str, count: int) -> list[dict]:
    """Return about `count` debate replies. They have no labels, so they measure only throughput."""
    debates = [debate for path in sorted(data_directory.glob("debates/*.jsonl.gz")) for debate in read_jsonl(path)]
    rows = [
        {"kind": kind, "response": reply, "gold": debate["gold"], "choices": debate["choices"]}
        for debate in debates
        if debate["kind"] == kind
        for replies in debate["rounds"]
        for reply in replies
    ]
    return rows[:: max(len(rows) // count, 1)]


def compare_graders(label: str, rows: list[dict], names: list[str], repeats: int, show_mismatches: bool) -> None:
    for name in names:
        runs = [measure_in_subprocess(name, rows) for _ in range(1 if name.startswith("verl") else repeats)]
        mismatches = [
            row
            for row, is_correct in zip(rows, runs[0][0], strict=True)
            if row.get("correct", is_correct) != is_correct
        ]
        errors = f"{len(mismatches)} | {1 - len(mismatches) / len(rows):.1%}" if "correct" in rows[0] else " | "
        print(f"| {label} | {len(rows):,} | {name} | {errors} | {median(rate for _, rate in runs):,.0f} |", flush=True)
        if show_mismatches and not name.startswith("verl"):
            for row in mismatches[:20]:
                excerpt = f"{row['gold'][-40:]!r} {row['response'][-80:]!r}"
                print(f"  line {row['line']}, labelled {row['correct']}: {excerpt}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="holds grading/responses.jsonl.gz and debates/*.jsonl.gz")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--show", action="store_true", help="print the rows on which a grader and the label differ")
    args = parser.parse_args()
    rows = [row | {"line": line} for line, row in enumerate(read_jsonl(args.data / "grading/responses.jsonl.gz"), 1)]
    print("| replies | rows | grader | errors | agreement | replies per second |\n|---|--:|---|--:|--:|--:|")
    for kind, names in GRADER_NAMES.items():
        compare_graders(kind, [row for row in rows if row["kind"] == kind], names, args.repeats, args.show)
    model_rows = [row for row in rows if row["kind"] == "math" and not row["source"].startswith("math-verify")]
    compare_graders("math, models' only", model_rows, GRADER_NAMES["math"][:2], args.repeats, False)
    for kind in ("math", "choice"):
        debate_rows = sample_debate_replies(args.data, kind, 1800)
        compare_graders(f"{kind}, debates", debate_rows, GRADER_NAMES[kind][:2], args.repeats, False)


if __name__ == "__main__":
    main()
