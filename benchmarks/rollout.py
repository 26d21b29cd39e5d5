"""`metamod rollout` beside the usual scripts, against one loopback server, for 3 debaters × 3 rounds.

    python benchmarks/rollout.py [--questions 300] [--repeats 3]

Rates are measured at the server, from a client's first request to its last reply; the whole process is timed too.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import rollout_peers
from loopback_server import run_server, take_load


def write_questions(path, count):
    rows = (
        {"id": f"q{n}", "question": f"A shop sells {n} pens a day. How many in a week?", "gold": str(7 * n)}
        for n in range(count)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def build_command(command, url, questions, slot_count, output_directory):
    overrides = [
        f"debaters.{setting}"
        for setting in ("backend=openai", "model=bench", f"base_url={url}", f"concurrency={slot_count}")
    ]
    return [
        sys.executable,
        "-m",
        "metamod",
        command,
        f"data.train=[{questions}]",
        *overrides,
        f"out={output_directory}",
    ]


def measure_client(client, url, questions, slot_count):
    with tempfile.TemporaryDirectory() as output_directory:
        peer_command = [sys.executable, rollout_peers.__file__, client, url, str(questions), str(slot_count)]
        start_time = time.perf_counter()
        subprocess.run(
            build_command("rollout", url, questions, slot_count, output_directory)
            if client == "metamod"
            else peer_command,
            check=True,
            capture_output=True,
        )
        return take_load(url), time.perf_counter() - start_time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3, help="of the run with no delay; the median is shown")
    arguments = parser.parse_args()
    print("| client | turns/s, no delay | whole process, s | busy, 64 slots | busy, 512 slots |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        questions = write_questions(Path(directory, "questions.jsonl"), arguments.questions)
        for client in [*rollout_peers.CLIENTS, "metamod"]:
            with run_server() as url:
                runs = [measure_client(client, url, questions, 64) for _ in range(arguments.repeats)]
            assert all(load.requests == 9 * arguments.questions for load, _ in runs)
            cells = [f"{median(load.rate for load, _ in runs):,.0f}", f"{median(seconds for _, seconds in runs):.1f}"]
            for slot_count in (64, 512):
                with run_server(slot_count, delay=0.2) as url:
                    cells.append(f"{measure_client(client, url, questions, slot_count)[0].utilization:.0%}")
            print(f"| {client} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
