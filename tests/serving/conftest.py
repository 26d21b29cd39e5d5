import subprocess
import sys
from contextlib import contextmanager

import pytest

from support.moderators import save_metadata, stop_on_agreement
from support.server import guess_sum


def generate_reply(body):
    """Reply as a debater or as the moderator, whose decision is invalid for one seed in seven."""
    if body["model"] == "scripted":
        return guess_sum(body)
    return "Hard to say." if body["seed"] % 7 == 0 else stop_on_agreement(body)


@pytest.fixture
def panel_overrides(server, tmp_path):
    """Overrides for scripted debaters under a scripted moderator."""
    server.reply = generate_reply
    moderator = [*server.overrides("moderator", "untrained"), f"moderator.path={save_metadata(tmp_path / 'moderator')}"]
    return [*server.overrides(), *moderator, "debaters.retries=0", f"out={tmp_path / 'runs'}"]


@pytest.fixture
def start_serve_process(monkeypatch):
    """Run `metamod serve` in a subprocess, yield its URL, and check that it exits cleanly."""
    monkeypatch.delenv("METAMOD_API_KEY", raising=False)

    @contextmanager
    def start_process(*overrides):
        command = [sys.executable, "-m", "metamod", "serve", "serve.port=0", *overrides]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process.stderr.readline().split(" at ")[1].partition(",")[0]
            finally:
                process.terminate()
            assert (process.stderr.read(), process.wait()) == ("", 0)

    return start_process
