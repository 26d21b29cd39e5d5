"""`metamod fit`, and its output in `eval`, `ask`, `serve` and the Python API."""

import json
import subprocess
import sys
from urllib.request import Request, urlopen

import pytest

from metamod import Moderator, UserError
from metamod.cli import main
from support.debates import build_panel_debates, write_debates
from support.jsonl import read_jsonl
from support.panels import read_result_rows

ACCURACIES = {"a": 0.4, "b": 0.4, "large": 0.9}
QUESTION = "What is 2 + 2?"
REPLIES = ["<answer>5</answer>", "<answer>5</answer>", "<answer>4</answer>"]


@pytest.fixture
def train_override(tmp_path):
    return f"data.train={write_debates(tmp_path / 'train.jsonl', build_panel_debates(ACCURACIES, 200))}"


@pytest.fixture
def directory(metamod, train_override):
    return metamod("fit", train_override).directory


@pytest.fixture
def debater_overrides(server):
    server.reply = lambda body: REPLIES[-1 if body["model"] == "large" else 0]
    return server.overrides(model="[a,large,b]")


@pytest.fixture
def run_ask(debater_overrides, tmp_path, capsys):
    def run_command(*overrides):
        capsys.readouterr()
        exit_code = main(["ask", *overrides, *debater_overrides, f"out={tmp_path / 'runs'}"])
        output = capsys.readouterr()
        assert exit_code == 0, output.err
        return output

    return run_command


def test_ask_follows_the_reliable_member_for_the_fitted_rounds(run_ask, directory, train_override):
    loaded = run_ask(QUESTION, "--json", f"moderator.path={directory}")
    result = json.loads(loaded.out)
    assert (result["answer"], result["rounds"], result["moderator_tokens"]) == ("4", 1, 0)
    fitted = run_ask(QUESTION, "--json", "policy=logistic", train_override)
    assert fitted.out == loaded.out
    assert f"fit: reusing {directory.name}" in fitted.err


def test_ask_file_is_answered_again_by_another_fit(metamod, run_ask, directory, tmp_path):
    (tmp_path / "questions.csv").write_text(f"question\n{QUESTION}\n")
    other_path = write_debates(tmp_path / "other.jsonl", build_panel_debates(ACCURACIES | {"a": 1}, 50))
    answers = []
    for path in (directory, metamod("fit", f"data.train={other_path}").directory):
        output = run_ask("--file", str(tmp_path / "questions.csv"), f"moderator.path={path}")
        answers += [result["answer"] for result in read_jsonl(tmp_path / output.out.strip() / "answers.jsonl")]
    assert answers == ["4", "5"]


def test_serve_follows_the_reliable_member(start_serve_process, debater_overrides, directory):
    body = json.dumps({"model": "metamod", "messages": [{"role": "user", "content": QUESTION}]}).encode()
    with (
        start_serve_process(f"moderator.path={directory}", *debater_overrides) as url,
        urlopen(Request(f"{url}/chat/completions", body, {"Content-Type": "application/json"})) as response,
    ):
        assert json.load(response)["choices"][0]["message"]["content"] == "4"


def test_eval_of_a_saved_policy_excludes_its_questions_and_names_unseen_members(metamod, directory, tmp_path):
    debates = build_panel_debates(ACCURACIES, 5) + build_panel_debates({"new": 0, "a": 0, "large": 1}, 10, seed=1)
    overrides = f"moderator.path={directory}", f"data.test={write_debates(tmp_path / 'test.jsonl', debates)}"
    result = metamod("eval", *overrides, "eval.policies=[vote,logistic]")
    row = read_result_rows(result.directory)["logistic"]
    assert (row["debates"], row["accuracy"]) == (10, 1)
    assert "logistic uses pooled weights for new, which no mixed training panel had." in result.err
    assert "holds the logistic policy and no language model" in metamod("eval", *overrides, code=1).err


def test_api_defaults_to_the_fitted_panel(directory):
    with Moderator.load(directory) as moderator:
        assert (moderator.debaters, moderator.max_rounds) == (tuple(ACCURACIES), 1)
        assert moderator.decide(QUESTION, [REPLIES]).answer == "4"
        assert moderator.decide(QUESTION, [REPLIES], debaters=["large", "a", "b"]).answer == "5"
        assert moderator.decide(QUESTION, [REPLIES], debaters=["x", "y", "z"]).answer == "5"
        with pytest.raises(UserError, match="a round has 2 debaters"):
            moderator.decide(QUESTION, [REPLIES[:2]])
        with pytest.raises(UserError, match="must list the model of each reply"):
            moderator.decide(QUESTION, [REPLIES], debaters="abc")


def test_api_requires_debaters_after_a_fit_on_several_panels(metamod, tmp_path):
    debates = build_panel_debates(ACCURACIES, 100) + build_panel_debates({"large": 0.9, "a": 0.4}, 100, seed=1)
    path = write_debates(tmp_path / "train.jsonl", debates)
    with Moderator.load(metamod("fit", f"data.train={path}").directory) as moderator:
        assert moderator.decide(QUESTION, [REPLIES], debaters=list(ACCURACIES)).answer == "4"
        with pytest.raises(UserError, match="several panels: pass debaters"):
            moderator.decide(QUESTION, [REPLIES])


def test_api_runs_a_fitted_cascade(metamod, train_override):
    with Moderator.load(metamod("fit", train_override, "debate.protocol=cascade").directory) as moderator:
        assert not moderator.decide(QUESTION, [REPLIES[:1]]).stop
        assert moderator.decide(QUESTION, [REPLIES]).answer == "4"


def test_api_applies_a_target_after_certify(metamod, directory, tmp_path):
    with pytest.raises(UserError, match="run metamod certify"):
        Moderator.load(directory, target_accuracy=0.7)
    path = write_debates(tmp_path / "new.jsonl", build_panel_debates(ACCURACIES, 100, seed=1))
    metamod("certify", f"moderator.path={directory}", f"data.train={path}")
    with Moderator.load(directory, target_accuracy=0.7) as moderator:
        assert moderator.guarantee.target_accuracy == 0.7
        assert not moderator.decide(QUESTION, [REPLIES[2:] * 3]).unsure


@pytest.mark.parametrize("keywords", [{"backend": "openai"}, {"token_budget": 100}])
def test_api_rejects_keywords_without_effect(directory, keywords):
    with pytest.raises(UserError, match="has no effect on the logistic policy"):
        Moderator.load(directory, **keywords)


def test_corrupt_directory_gets_a_one_line_error(directory):
    (directory / "rule.json").write_text("{")
    with pytest.raises(UserError, match="run metamod fit again"):
        Moderator.load(directory)


def test_dry_run_fits_nothing(metamod, train_override, tmp_path):
    assert "fit: would run" in metamod("fit", train_override, "dry_run=true").err
    assert not (tmp_path / "runs").exists()


def test_fit_ask_and_api_import_no_torch(train_override, debater_overrides, tmp_path):
    script = f"""
import glob, sys
from metamod import Moderator
from metamod.cli import main

assert main(["fit", {train_override!r}, "out=runs"]) == 0
(directory,) = glob.glob("runs/fit/*")
assert main(["ask", {QUESTION!r}, f"moderator.path={{directory}}", *{debater_overrides!r}]) == 0
assert Moderator.load(directory).decide({QUESTION!r}, [{REPLIES!r}]).answer == "4"
assert not {{"torch", "transformers", "ray"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
