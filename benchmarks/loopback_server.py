"""An OpenAI-style server in its own process, with a fixed number of slots and long-tailed delays.

    with run_server(slot_count=64, delay=0.2) as url:
        ...  # run a client
        load = take_load(url)

A reply's delay and answer depend only on the request's seed.
"""

import asyncio
import json
import random
import socket
import sys
import time
from contextlib import contextmanager
from subprocess import Popen
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

import msgspec
import uvloop
from aiohttp import web

SIGMA = 0.8  # of the delay's logarithm: one reply in a hundred takes over 4.6 times the mean
REASONING = "First I work out each part of the problem, and then I combine the parts and check the result. " * 6


class ServerLoad(NamedTuple):
    """The load between a client's first request and its last reply."""

    requests: int
    seconds: float
    utilization: float  # the fraction of slot time in use

    @property
    def rate(self):
        return self.requests / self.seconds


@contextmanager
def run_server(slot_count=64, delay=0.0, replies=None):
    """`replies` are the texts to choose from."""
    replies = replies or [f"{REASONING}<answer>{answer}</answer>" for answer in (1, 1, 2, 3)]
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        arguments = json.dumps([listener.fileno(), slot_count, delay, replies])
        with Popen([sys.executable, __file__, arguments], pass_fds=[listener.fileno()]) as process:
            try:
                take_load(url := f"http://127.0.0.1:{listener.getsockname()[1]}/v1")
                yield url
            finally:
                process.kill()


def take_load(url):
    """Return the load since the last call."""
    with build_opener(ProxyHandler({})).open(f"{url}/load") as response:
        return ServerLoad(*json.load(response))


class _Server:
    def __init__(self, slot_count, delay, replies):
        self.slot_count, self.delay, self.replies = slot_count, delay, replies
        self.semaphore = asyncio.Semaphore(slot_count)
        self.requests = self.busy_seconds = self.first_request_time = self.last_reply_time = 0

    async def handle_request(self, request):
        if request.method == "GET":
            seconds = self.last_reply_time - self.first_request_time
            utilization = self.busy_seconds / (self.slot_count * seconds) if seconds else 0
            load = ServerLoad(self.requests, seconds, utilization)
            self.requests = self.busy_seconds = self.first_request_time = self.last_reply_time = 0
            return web.json_response(load)
        self.first_request_time = self.first_request_time or time.perf_counter()
        body = msgspec.json.decode(await request.read())
        seed = body.get("seed", self.requests)
        if self.delay:
            delay = self.delay * random.Random(seed).lognormvariate(-(SIGMA**2) / 2, SIGMA)
            async with self.semaphore:
                await asyncio.sleep(delay)
            self.busy_seconds += delay
        text = self.replies[seed % len(self.replies)]
        usage = {"prompt_tokens": request.content_length // 4, "completion_tokens": len(text) // 4}
        reply = {
            "id": "0",
            "object": "chat.completion",
            "created": 0,
            "model": body["model"],
            "choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}],
            "usage": usage | {"total_tokens": sum(usage.values())},
        }
        self.requests, self.last_reply_time = self.requests + 1, time.perf_counter()
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json")


async def _serve_forever(descriptor, *settings):
    runner = web.ServerRunner(web.Server(_Server(*settings).handle_request, access_log=None))
    await runner.setup()
    await web.SockSite(runner, socket.socket(fileno=descriptor), backlog=4096).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve_forever(*json.loads(sys.argv[1])))
