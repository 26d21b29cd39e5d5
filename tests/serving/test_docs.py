"""Runs the examples of docs/use.md verbatim, adding only the settings that locate the models."""

import io
import re
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from metamod import Moderator
from metamod.cli import main
from support.moderators import save_metadata

PAGE = (Path(__file__).parents[2] / "docs" / "use.md").read_text()


def find_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def run_python_examples(model_directory):
    """Return the namespace after all examples have run."""
    debaters = [
        lambda question, rounds, guess=guess: f"<answer>{42 if rounds else guess}</answer>" for guess in (40, 41, 42)
    ]
    namespace = {"MODERATOR": model_directory, "question": "What is 17 + 25?", "debaters": debaters}
    for block in find_code_blocks("python"):
        if "import metamod" in block:
            exec(block, namespace)
    namespace["moderator"].close()
    return namespace


def test_ask_examples_print_the_documented_output(panel_overrides, server, tmp_path, monkeypatch, capsys):
    server.reply = lambda body: ("" if body["model"] == "scripted" else "STOP ") + "<answer>42</answer>"
    monkeypatch.chdir(tmp_path)
    Path("questions.csv").write_text("question\nWhat is 17 + 25?\n")
    overrides, outputs = [override for override in panel_overrides if "moderator.path" not in override], []
    for line in re.findall(r".*metamod ask .*", "".join(find_code_blocks("sh"))):
        pipe_source, _, command = line.replace("$MODERATOR", "moderator").rpartition("| ")
        monkeypatch.setattr(sys, "stdin", io.StringIO(" ".join(shlex.split(pipe_source)[1:])))
        assert main([*shlex.split(command)[1:], *overrides]) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == find_code_blocks("text")[0]
    assert '"answer":"42"' in outputs[2] and '"answer":"42"' in Path(outputs[3].strip(), "answers.jsonl").read_text()


def test_python_examples_run_on_an_endpoint(panel_overrides, server, tmp_path, monkeypatch):
    monkeypatch.setattr(Moderator, "load", partial(Moderator.load, backend="openai", base_url=server.url))
    namespace = run_python_examples(tmp_path / "moderator")
    assert namespace["decision"].answer == "42" and len(namespace["rounds"]) > 1


@pytest.mark.slow
def test_python_examples_run_on_a_local_model(tiny_model, tmp_path):
    namespace = run_python_examples(
        save_metadata(shutil.copytree(tiny_model, tmp_path / "moderator"), max_prompt_tokens=512)
    )
    assert (namespace["decision"].answer, len(namespace["rounds"])) == ("42", 3)


@pytest.mark.slow
def test_openai_client_example_runs(panel_overrides, start_serve_process, capsys):
    (example,) = (block for block in find_code_blocks("python") if "OpenAI" in block)
    with start_serve_process(*panel_overrides) as url:
        exec(example.replace("http://127.0.0.1:8400/v1", url), {})
    assert re.fullmatch(r"4[234] \d+ [123]\n", capsys.readouterr().out)
