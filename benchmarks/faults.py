"""Kill each stage at random times, or fill its disk, and compare a rerun's result with that of a run without faults.

    PYTHONPATH=tests python benchmarks/faults.py kill [--times 4] [--seed 0] [--stages ...]
    PYTHONPATH=tests unshare --map-root-user --mount python benchmarks/faults.py disk

Models are a loopback server, and a tiny random one for `train`. All paths hold a space, an `=` and an accent.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from safetensors.numpy import load_file

from commands import CHOICES, DECISIONS, METAMOD, SCORES, build_overrides, write_inputs
from loopback_server import run_server
from metamod.utils.hashing import compute_file_digest
from support.models import save_tiny_model

TRAINING_OVERRIDES = [
    "moderator={view: digest, max_prompt_tokens: 512, max_tokens: 12}",
    "train={steps: 12, batch: 4, checkpoint_every: 3, learning_rate: 3e-3, precision: fp32, calibrate: true}",
    "train.warm={enabled: true, steps: 60, batch: 2, learning_rate: 1e-2}",
    "data.limit=20",
]
DISK_BYTES = 1 << 30
RESULT_PATTERNS = {
    "rollout": ["*.jsonl"],
    "dataset": ["*.parquet", "val.jsonl", "moderator.json"],
    "train": ["moderator/*.safetensors"],
    "eval": ["results.json", "outcomes.jsonl"],
    "judge": ["results.json", "verdicts.jsonl"],
    "ask": ["answers.jsonl"],
}


def run_to_completion(command):
    start_time = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return Path(process.stdout.splitlines()[-1]), time.perf_counter() - start_time


def kill_after(command, seconds):
    """Kill `command` and all its children, as a power loss would. Return False if it had already exited."""
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        with suppress(subprocess.TimeoutExpired):
            stderr = process.communicate(timeout=seconds)[1]
            assert process.returncode == 0, stderr
            return False
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    return True


def inject_kills(command, fractions, seconds):
    delays = (fraction * seconds for fraction in fractions)
    return [f"killed after {delay:.1f} s" for delay in delays if kill_after(command, delay)]


def inject_full_disks(command, fractions, disk, growth):
    """Run `command` with free space for each of `fractions` of the `growth` bytes that it writes."""
    used, errors = psutil.disk_usage(str(disk)).used, []
    for fraction in sorted(fractions):
        resize_disk(disk, max(used + fraction * growth, psutil.disk_usage(str(disk)).used))
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode:
            assert "the disk is full" in process.stderr.splitlines()[-1] and "Traceback" not in process.stderr, (
                process.stderr
            )
            errors.append(f"full at {fraction:.0%}")
    resize_disk(disk, DISK_BYTES)
    return errors


def measure_size(directory):
    return sum(file.stat().st_size for file in directory.rglob("*") if file.is_file())


def resize_disk(disk, limit):
    subprocess.run(["mount", "-o", f"remount,size={max(int(limit), 1)}", disk], check=True)


def read_results(stage, directory):
    """Return a comparable value. A rollout's lines are sorted, because they are written in order of completion."""
    assert json.loads((directory / "manifest.json").read_text())["complete"]
    files = [file for pattern in RESULT_PATTERNS[stage] for file in sorted(directory.glob(pattern))]
    assert files
    return [
        sorted(file.read_bytes().splitlines()) if stage == "rollout" else compute_file_digest(file) for file in files
    ]


def compare_results(stage, actual, expected):
    """Compare weights with a tolerance, because the order of requests varies and changes the rounding."""
    first, second = read_results(stage, actual), read_results(stage, expected)
    if stage != "train" or first == second:
        return "identical" if first == second else "DIFFERENT"
    first, second = (load_file(directory / "moderator" / "model.safetensors") for directory in (actual, expected))
    max_difference = max(abs(first[name] - second[name]).max() for name in first)
    return f"{'the same' if max_difference < 1e-4 else 'DIFFERENT'}, with weights at most {max_difference:.0e} apart"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fault", choices=["kill", "disk"])
    parser.add_argument("--times", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stages", nargs="+", choices=RESULT_PATTERNS, default=list(RESULT_PATTERNS))
    arguments = parser.parse_args()
    rng, has_difference = random.Random(arguments.seed), False
    with (
        run_server(replies=CHOICES) as debaters,
        run_server(replies=SCORES) as judges,
        run_server(replies=DECISIONS) as decider,
        tempfile.TemporaryDirectory(" a=é") as name,
        ExitStack() as stack,
    ):
        train, test, texts = write_inputs(directory := Path(name), 600)
        data = [*build_overrides("debaters", debaters), f"data.train={train}"]
        trained = [*build_overrides("moderator", decider), f"moderator.path={directory}"]
        commands = {
            "rollout": data,
            "dataset": [*data, *build_overrides("moderator", decider)],
            "train": [*data, f"moderator.model={save_tiny_model(directory / 'tiny')}", *TRAINING_OVERRIDES],
            "eval": [*data, f"data.test={test}", *trained, "eval.policies=[fixed,moderator]"],
            "judge": [*build_overrides("debaters", judges), f"data.test={texts}"],
            "ask": ["--file", test, *data, *trained],
        }
        clean_directory, faulty_directory = directory / "clean", directory / "faulty"
        if arguments.fault == "disk":
            faulty_directory.mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "none", faulty_directory], check=True)
            stack.callback(subprocess.run, ["umount", faulty_directory])
        print("| stage | faults | result |\n|---|---|---|")
        for stage in arguments.stages:
            clean_command, faulty_command = (
                [*METAMOD, stage, *commands[stage], f"out={out}"] for out in (clean_directory, faulty_directory)
            )
            initial_size, (expected, seconds) = measure_size(clean_directory), run_to_completion(clean_command)
            fractions = [rng.uniform(0.1, 0.8) for _ in range(arguments.times)]
            if arguments.fault == "kill":
                faults = inject_kills(faulty_command, fractions, seconds)
            else:
                faults = inject_full_disks(
                    faulty_command, fractions, faulty_directory, measure_size(clean_directory) - initial_size
                )
            result = compare_results(stage, run_to_completion(faulty_command)[0], expected)
            has_difference |= "DIFFERENT" in result
            print(f"| `{stage}` | {', '.join(faults)} | {result} |", flush=True)
    sys.exit(has_difference)


if __name__ == "__main__":
    main()
