"""Wall time and peak memory of every command that needs no trainer, and of the Python API, at three sizes.

    python benchmarks/commands.py [--sizes 20 2000 20000]

Models are a loopback server with no delay, so what is timed is our own work. The questions are multiple choice, in CSV.
"""

import argparse
import csv
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from loopback_server import REASONING, run_server
from metamod.moderator.metadata import ModeratorMetadata
from metamod.moderator.prompt import PromptTemplates

METAMOD = [sys.executable, "-m", "metamod"]
CHOICES = [f"{REASONING}So the answer is ({letter})." for letter in "AABC"]
SCORES = [f"{REASONING}<confidence>0.8</confidence> <answer>{score}</answer>" for score in (3, 4, 4)]
DECISIONS = ["CONTINUE", "STOP <answer>A</answer>"]
TOKENIZER = "moderator.model=HuggingFaceTB/SmolLM2-135M-Instruct"
DECIDE = """import sys, metamod
with metamod.Moderator.load(sys.argv[1], backend="openai", base_url=sys.argv[2], model="bench") as moderator:
    for n in range(int(sys.argv[3])):
        moderator.decide(f"Which is {n}?", [[f"Take {n}. It is (A).", "(B)"]], choices=["one", "two"])"""
GRADE = """import sys, metamod
for n in range(int(sys.argv[1])):
    assert metamod.grade(f"That makes {n} apples in all.", str(n), "number")"""


def measure_command(command, expected_code=0):
    start_time, peak_bytes = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log, psutil.Popen(command, stdout=log, stderr=log) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.01)
        log.seek(0)
        assert process.returncode == expected_code, log.read().decode()
    return f"{time.perf_counter() - start_time:.2f} s, {peak_bytes / 1e6:.0f} MB"


def write_table(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_inputs(directory, size):
    rng = random.Random(size)

    def generate_prose(word_count):
        return " ".join(rng.choices(REASONING.split(), k=word_count))

    def generate_question(number):
        return [
            f"{generate_prose(40)} {number}?",
            *(f"{generate_prose(4)} {option}" for option in "wxyz"),
            rng.choice("AAB"),
        ]

    train, test = (
        write_table(directory / f"{name}.csv", ["question", *"ABCD", "answer"], map(generate_question, range(size)))
        for name in ("train", "test")
    )
    texts = ([generate_prose(200), generate_prose(40), rng.randint(1, 5)] for _ in range(size))
    prompt_settings = {"view": "history", "max_prompt_tokens": 4096, "templates": PromptTemplates()}
    ModeratorMetadata(base="bench", rounds=3, tasks=(), backbones=(), fingerprints=(), **prompt_settings).save(
        directory
    )
    return train, test, write_table(directory / "texts.csv", ["article", "summary", "coherence"], texts)


def build_overrides(section, url):
    return [f"{section}.backend=openai", f"{section}.base_url={url}", f"{section}.model=bench"]


def build_commands(directory, size, debaters, judges, moderator):
    """Return the commands by label, in an order in which each reuses the work of the earlier ones."""
    train, test, texts = write_inputs(directory, size)
    panel = [f"out={directory}/runs", *build_overrides("debaters", debaters)]
    data = [*panel, f"data.train={train}", f"data.test={test}"]
    trained = [*build_overrides("moderator", moderator), f"moderator.path={directory}"]
    evaluation = ["eval", *data, *trained, "eval.policies=[fixed,logistic,moderator]"]
    commands = {
        "`rollout dry_run=true`": ["rollout", *data, "dry_run=true"],
        "`rollout`, both splits": ["rollout", *data],
        "`dataset`": ["dataset", *data, TOKENIZER],
        "`dataset`, look-ahead": ["dataset", *data, TOKENIZER, "reward.lookahead=true"],
        "`eval`: fixed, `logistic`, a moderator": evaluation,
        "the same again": evaluation,
        "`judge`": ["judge", f"out={directory}/runs", *build_overrides("debaters", judges), f"data.test={texts}"],
        "`ask --file`": ["ask", "--file", test, *panel, *trained],
    }
    return {name: [*METAMOD, *arguments] for name, arguments in commands.items()} | {
        "`Moderator.decide`, one by one": [sys.executable, "-c", DECIDE, directory, moderator, str(size)],
        "`grade`": [sys.executable, "-c", GRADE, str(size)],
    }


def measure_start_up(debaters):
    ask_arguments = ["ask", "What is 2 + 2?", *build_overrides("debaters", debaters), "policy=consensus"]
    return {
        "`metamod --help`": measure_command([*METAMOD, "--help"]),
        "`import metamod`": measure_command([sys.executable, "-c", "import metamod"]),
        "a mistyped key": measure_command([*METAMOD, "train", "preset=demo", "train.step=3"], expected_code=1),
        "`train` on a missing file": measure_command(
            [*METAMOD, "train", "preset=demo", "data.train=missing.csv"], expected_code=1
        ),
        "`eval` of an unknown policy": measure_command(
            [*METAMOD, "eval", "preset=demo", "eval.policies=vot"], expected_code=1
        ),
        "`ask`, one question": measure_command([*METAMOD, *ask_arguments]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 2_000, 20_000])
    sizes, rows = parser.parse_args().sizes, {}
    with (
        run_server(replies=CHOICES) as debaters,
        run_server(replies=SCORES) as judges,
        run_server(replies=DECISIONS) as moderator,
    ):
        print(
            "| start-up | |\n|---|--:|",
            *(f"| {name} | {measurement} |" for name, measurement in measure_start_up(debaters).items()),
            sep="\n",
        )
        for size in sizes:
            with tempfile.TemporaryDirectory() as directory:
                for name, command in build_commands(Path(directory), size, debaters, judges, moderator).items():
                    rows.setdefault(name, []).append(measure_command(command))
    print(f"\n| questions | {' | '.join(f'{size:,}' for size in sizes)} |\n|---|{'--:|' * len(sizes)}")
    print(*(f"| {name} | {' | '.join(cells)} |" for name, cells in rows.items()), sep="\n")


if __name__ == "__main__":
    main()
