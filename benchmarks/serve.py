"""`metamod serve` under 200 clients that each send a new request as soon as they get a response.

    python benchmarks/serve.py [--clients 200] [--debates 2000] [--batches 6]

The debaters and the moderator are loopback servers with a mean delay of 0.2 s. The moderator never stops a debate, so
each has the maximum cost: 3 debaters × 3 rounds and 3 decisions. Every other client streams. CPU time and memory
are those of the server's process.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path

import aiohttp
import psutil
import uvloop

from loopback_server import run_server, take_load
from metamod.moderator.metadata import ModeratorMetadata
from metamod.moderator.prompt import PromptTemplates

REQUESTS_PER_DEBATE = 12
MEAN_DELAY_SECONDS = 0.2


@contextmanager
def start_serve_process(debater_url, moderator_url, slot_count):
    with tempfile.TemporaryDirectory() as model_directory:
        prompt_fields = {"view": "history", "max_prompt_tokens": 4096, "templates": PromptTemplates()}
        metadata = ModeratorMetadata(base="bench", rounds=3, tasks=(), backbones=(), fingerprints=(), **prompt_fields)
        metadata.save(Path(model_directory))
        settings = [
            f"{section}.{setting}"
            for section, url in (("debaters", debater_url), ("moderator", moderator_url))
            for setting in ("backend=openai", "model=bench", f"base_url={url}", f"concurrency={slot_count}")
        ]
        settings += ["serve.port=0", f"moderator.path={model_directory}"]
        command = [sys.executable, "-m", "metamod", "serve", *settings]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield psutil.Process(process.pid), process.stderr.readline().split(" at ")[1].partition(",")[0]
            finally:
                process.terminate()
                assert not (log := process.stderr.read()), log


async def request_debate(session, url, number, stream):
    """Return whether the debate ran all rounds and gave an answer."""
    messages = [{"role": "user", "content": f"A shop sells {number} pens a day. How many in a week?"}]
    chat = {"model": "metamod", "messages": messages, "stream": stream}
    async with session.post(f"{url}/chat/completions", json=chat) as response:
        text = await response.text()
    if response.status != 200 or (stream and not text.endswith("data: [DONE]\n\n")):
        return False
    outcome = json.loads(text.split("data: ")[-2] if stream else text)["metamod"]
    return outcome["rounds"] == 3 and outcome["answer"] is not None


async def count_failed_requests(url, clients, numbers):
    outcomes = Counter()

    async def run_client(session, stream):
        for number in numbers:
            outcomes[await request_debate(session, url, number, stream)] += 1

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(run_client(session, bool(index % 2)) for index in range(clients)))
    return outcomes[False]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--debates", type=int, default=2000, help="per batch")
    parser.add_argument("--batches", type=int, default=6)
    arguments = parser.parse_args()
    slot_count, debates, numbers = 3 * arguments.clients, arguments.debates, count()
    print("| debates so far | errors | debates/s | CPU ms per debate | memory, MB |\n|--:|--:|--:|--:|--:|")
    with (
        run_server(slot_count, MEAN_DELAY_SECONDS) as debater_url,
        run_server(slot_count, MEAN_DELAY_SECONDS, ["CONTINUE"]) as moderator_url,
        start_serve_process(debater_url, moderator_url, slot_count) as (process, url),
    ):
        for batch_number in range(1, arguments.batches + 1):
            start_time, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
            errors = uvloop.run(count_failed_requests(url, arguments.clients, islice(numbers, debates)))
            rate, cpu = debates / (time.perf_counter() - start_time), sum(process.cpu_times()[:2]) - cpu
            request_count = take_load(debater_url).requests + take_load(moderator_url).requests
            assert errors or request_count == REQUESTS_PER_DEBATE * debates
            memory = process.memory_info().rss / 1e6
            print(f"| {batch_number * debates:,} | {errors} | {rate:.0f} | {1000 * cpu / debates:.1f} | {memory:.1f} |")


if __name__ == "__main__":
    main()
