"""Items per second for a three-judge panel against a loopback server with no delay, beside Verdict 0.2.7.

    python benchmarks/judge_speed.py DATA/judging/summeval_test.jsonl.gz [--verdict PYTHON]

PYTHON is an interpreter of another environment, which has `verdict==0.2.7`. Both programs get the same prompts and
64 requests at a time. Where the judges agree, each makes three calls per item.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from loopback_server import run_server, take_load
from metamod.debate.sequential import CLOSING_INSTRUCTION
from metamod.rollout import open_sources
from metamod.settings.load import load_settings

REASONS = "The summary keeps the main points of the article, and its sentences follow one another well enough. " * 3


def format_reply(score):
    return f"{REASONS}<confidence>0.8</confidence> <answer>{score}</answer>"


def time_command(name, url, item_count, command, directory):
    start_time = time.perf_counter()
    environment = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}  # or LiteLLM fetches its price list
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    seconds, load = time.perf_counter() - start_time, take_load(url)
    if process.returncode:
        sys.exit(process.stderr)
    print(
        f"{name:<28}{item_count / seconds:8.1f} items/s for the whole command ({seconds:.1f} s), "
        f"{item_count / load.seconds:8.1f} from first to last request, {load.requests / item_count:.1f} calls per item",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("summeval", type=Path)
    parser.add_argument("--verdict", metavar="PYTHON")
    parser.add_argument("--items", type=int, default=1600)
    arguments = parser.parse_args()
    source = f"data.test=[summeval:{arguments.summeval.absolute()}]"
    overrides = [source, f"data.limit={arguments.items}", "judge.criteria=[coherence]", "debate.rounds=4"]
    (question_set,) = open_sources(load_settings(overrides), "test")
    item_count = len(question_set.questions)
    for name, scores in (("judges agree", [4]), ("judges differ", [3, 4, 4, 5])):
        with run_server(replies=list(map(format_reply, scores))) as url, tempfile.TemporaryDirectory() as directory:
            panel = ["debaters.backend=openai", f"debaters.base_url={url}", "debaters.model=judge"]
            command = [sys.executable, "-m", "metamod", "judge", *overrides, *panel]
            time_command(f"metamod, {name}", url, item_count, command, directory)
            if arguments.verdict and len(scores) == 1:
                closing = CLOSING_INSTRUCTION.format(form="a whole number from 1 to 5")
                prompts = Path(directory, "prompts.json")
                prompts.write_text(json.dumps([f"{question.text}\n\n{closing}" for question in question_set.questions]))
                script = Path(__file__).absolute().with_name("judge_speed_verdict.py")
                time_command(
                    f"Verdict, {name}",
                    url,
                    item_count,
                    [Path(arguments.verdict).absolute(), script, url, prompts],
                    directory,
                )


if __name__ == "__main__":
    main()
