"""The scripts that researchers write instead of using a tool. None parses, retries or saves anything.

python benchmarks/rollout_peers.py CLIENT URL QUESTIONS.jsonl SLOTS
"""

import asyncio
import json
import sys
from pathlib import Path

import uvloop

from metamod.utils.hashing import derive_seed

DEBATER_COUNT = ROUND_COUNT = 3


def build_request(question, replies, debater_index, t):
    """Use metamod's seed for the turn, so that every client gets the same delays."""
    prompt = "\n\n".join([question["question"], *replies, f"You are Debater {debater_index + 1}. Answer the question."])
    seed = derive_seed(0, question["id"], question["question"], debater_index, t)
    return {"model": "bench", "seed": seed, "messages": [{"role": "user", "content": prompt}]}


async def generate_round(send_request, question, replies, t):
    return await asyncio.gather(
        *(send_request(build_request(question, replies, debater_index, t)) for debater_index in range(DEBATER_COUNT))
    )


async def run_in_lock_step(send_request, questions):
    latest_replies = [[] for _ in questions]
    for t in range(ROUND_COUNT):
        latest_replies = await asyncio.gather(
            *(generate_round(send_request, *pair, t) for pair in zip(questions, latest_replies, strict=True))
        )


async def run_without_barrier(send_request, questions):
    async def run_debate(question):
        replies = []
        for t in range(ROUND_COUNT):
            replies = await generate_round(send_request, question, replies, t)

    await asyncio.gather(*map(run_debate, questions))


async def run_openai_client(url, questions, slots, schedule, aiohttp_transport):
    import openai

    transport = openai.DefaultAioHttpClient() if aiohttp_transport else None
    async with openai.AsyncOpenAI(base_url=url, api_key="none", http_client=transport) as client:

        async def send_request(body):
            async with slots:
                return (await client.chat.completions.create(**body)).choices[0].message.content

        await schedule(send_request, questions)


async def run_aiohttp_client(url, questions, slots):
    import aiohttp

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def send_request(body):
            async with slots, session.post(f"{url}/chat/completions", json=body) as response:
                return (await response.json())["choices"][0]["message"]["content"]

        await run_without_barrier(send_request, questions)


CLIENTS = {
    "openai, lock-step": lambda *arguments: run_openai_client(*arguments, run_in_lock_step, aiohttp_transport=False),
    "openai, no barrier, aiohttp": lambda *arguments: run_openai_client(
        *arguments, run_without_barrier, aiohttp_transport=True
    ),
    "bare aiohttp": run_aiohttp_client,
}

if __name__ == "__main__":
    name, url, file, slots = sys.argv[1:]
    questions = [json.loads(line) for line in Path(file).read_text().splitlines()]
    uvloop.run(CLIENTS[name](url, questions, asyncio.Semaphore(int(slots))))
