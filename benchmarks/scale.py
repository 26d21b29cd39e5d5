"""Time and the driver's peak memory for `rollout` and then `dataset`, as the number of debates grows.

python benchmarks/scale.py [--debates 10000 100000]
"""

import argparse
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from loopback_server import run_server
from rollout import build_command, write_questions

MODERATOR = "moderator.model=HuggingFaceTB/SmolLM2-135M-Instruct"  # only its tokenizer is loaded


def measure_command(command):
    start_time, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            peak_bytes = max(peak_bytes, memory.rss - memory.shared)
        time.sleep(0.1)
    assert process.returncode == 0
    return f"{time.perf_counter() - start_time:.0f} s, {peak_bytes / 2**20:.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--debates", type=int, nargs="+", default=[10_000, 100_000])
    print("| debates | rollout | dataset |\n|--:|--:|--:|")
    for debate_count in parser.parse_args().debates:
        with tempfile.TemporaryDirectory() as directory, run_server() as url:
            questions = write_questions(Path(directory, "questions.jsonl"), debate_count)
            cells = [
                measure_command([*build_command(stage, url, questions, 64, directory), MODERATOR])
                for stage in ("rollout", "dataset")
            ]
            print(f"| {debate_count:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
