import json
import re
import shlex
from pathlib import Path

import msgspec
import pytest

from metamod.cli import parse_arguments
from metamod.commands.preflight.rules import CONFLICT_RULES, SCOPE_RULES
from metamod.commands.preflight.unused import reject_unused_settings
from metamod.commands.preflight.usage import PIPELINE_COMMANDS, Usage
from metamod.errors import UserError
from metamod.runtime.stage_directory import Stage, write_manifest
from metamod.settings.load import load_settings
from metamod.settings.sweep import expand_sweep
from metamod.settings.tree import iterate_entries

REPOSITORY = Path(__file__).parents[2]
ENDPOINT = "debaters.backend=openai debaters.base_url=http://127.0.0.1:1/v1"
PROMPT = "'Judge: {question}'"

# A command, the override that has no effect in it, and the further overrides that give it one.
CASES = [
    ("judge data.test=[scores.csv]", f"debate.opening_prompt={PROMPT}", "debate.protocol=collab"),
    ("rollout data.test=[summeval]", f"debate.later_prompt={PROMPT}", "data.train=[sums]"),
    ("rollout debate.rounds=1", f"debate.later_prompt={PROMPT}", "debate.rounds=2"),
    ("rollout data.test=[questions.csv]", "judge.closing='Write {form}.'", "debate.protocol=collab"),
    ("eval data.test=[questions.csv]", "judge.model=chief", "data.test=[scores.csv]"),
    ("eval data.test=[sums]", "judge.criteria=[fluency]", "data.test=[summeval]"),
    ("judge data.test=[pairs.csv]", "judge.scale=[0,10]", "data.test=[scores.csv]"),
    ("judge data.test=[scores.csv]", "judge.both_orders=false", "data.test=[pairs.csv]"),
    ("judge data.test=[summeval]", "judge.columns.text=response", "data.test=[scores.csv]"),
    ("judge data.test=[scores.csv] judge.criteria=[quality]", "+judge.rubrics.tact=Kind", "judge.criteria=[]"),
    ("judge data.test=[summeval]", "judge.benchmarks.arena55k.path=copy", "data.test=[arena55k]"),
    ("judge data.test=[scores.csv]", "data.train=[pairs.csv]", "judge.policies=[moderator]"),
    ("judge data.test=[scores.csv]", "eval.n=[2]", "judge.policies=[moderator]"),
    ("judge data.test=[scores.csv]", "data.columns.answer=label", None),
    ("judge", "eval.policies=[vote]", None),
    ("eval", "policy=consensus", None),
    ("ask", "serve.port=1", None),
    ("ask", "eval.examples=0", None),
    ("ask policy=consensus", "train.steps=3", "policy=moderator"),
    ("ask policy=consensus", "moderator.view=digest", "policy=prompted"),
    ("serve policy=consensus", "data.test=[sums]", None),
    ("serve moderator.path=trained", "debaters.replicas=2", None),
    ("eval moderator.path=trained", "train.steps=3", "moderator.path=null"),
    ("eval moderator.path=trained", "moderator.view=digest", "moderator.path=null"),
    ("ask moderator.path=trained", "moderator.thinking=true", "policy=prompted"),
    ("eval eval.policies=[fixed]", "moderator.threshold.token_budget=100", "eval.policies=[moderator@1]"),
    ("eval", "eval.samples=4", "eval.policies=[adaptive]"),
    ("eval data.test=[debates.jsonl]", "debate.n=5", "debate.n=2"),
    ("eval data.test=[debates.jsonl]", "debate.rounds=2", "debate.rounds=4"),
    ("eval data.test=[debates.jsonl]", "debaters.temperature=0", "data.train=[sums]"),
    ("eval data.test=[debates.jsonl]", "data.shuffle_choices=true", "data.train=[mmlu]"),
    ("eval data.test=[gsm8k]", "data.columns.question=stem", "data.train=[questions.csv]"),
    ("eval data.test=[gsm8k:questions.csv]", "data.kind=text", "data.test=[questions.csv]"),
    ("eval data.test=[gsm8k]", "data.file.encoding=cp1252", "data.test=[gsm8k:questions.csv]"),
    ("eval data.test=[questions.csv]", "data.file.sheet=2", None),
    ("eval data.test=[debates.jsonl]", "data.file.delimiter=|", "data.train=[questions.csv]"),
    ("eval data.test=[gsm8k]", "data.benchmarks.mmlu.hub.config=anatomy", "data.train=[mmlu]"),
    ("train", "wandb.project=lab", "wandb.mode=offline"),
    ("train reward.function=reward.py:score", "reward.answer=2", "reward.function=null"),
    ("train", "reward.price=0.1", "train.calibrate=true"),
    ("eval", "reward.price=0.1", "eval.policies=[logistic+vote]"),
    ("train preset=lookahead", "label.scope=round", "moderator.view=round"),
    ("train preset=lookahead", "train.group=4", "train.objective=grpo"),
    ("train preset=lookahead", "reward.format=2", "train.objective=grpo"),
    ("train preset=[demo,lookahead]", "train.temperature=2", "train.warm.enabled=auto"),
    ("train", "train.exploration=0.1", "train.objective=exact"),
    ("train", "train.clip=0.1", "+train.verl.actor_rollout_ref.actor.ppo_epochs=2"),
    ("train train.warm.enabled=false", "train.warm={steps:3}", "train.warm.enabled=auto"),
    ("train preset=demo", "train.warm.skip_above=0.9", "train.warm.enabled=auto"),
    ("train train.lora.enabled=false", "train.lora.rank=4", "train.lora.enabled=auto"),
    ("train train.heldout.enabled=false", "train.heldout.limit=4", "train.heldout.enabled=true"),
    ("train", "train.zero_stage=2", "train.engine=deepspeed"),
    ("rollout", "debaters.api_key_env=MY_KEY", ENDPOINT),
    ("rollout", "debaters.timeout=5", "eval.backbones=[{model:m,backend:openai,base_url:'http://127.0.0.1:1/v1'}]"),
    ("rollout", "debaters.tensor_parallel=2", "debaters.backend=vllm"),
    (f"rollout {ENDPOINT}", "debaters.dtype=bfloat16", "debaters.backend=vllm debaters.base_url=null"),
    (f"rollout {ENDPOINT}", "debaters.model=[{model:m,tensor_parallel:2}]", None),
    (f"rollout {ENDPOINT} +debaters.options.temperature=null", "debaters.temperature=1", None),
    ("rollout debaters.model=[{model:m,max_tokens:9}]", "debaters.max_tokens=5", "debaters.model=m"),
    ("rollout debaters.model=.", "debaters.revision=main", "debaters.model=org/name"),
    ("eval", "moderator.top_p=0.9", "moderator.temperature=1"),
]


@pytest.fixture(autouse=True)
def source_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("questions.csv").write_text("question,answer\nWhat is 1 + 1?,2\n")
    Path("scores.csv").write_text("instruction,response,quality\nGreet.,Hello.,4\n")
    Path("pairs.csv").write_text("instruction,response_a,response_b,label\nGreet.,Hello.,No.,A\n")
    debate = {"id": 1, "question": "What is 1 + 1?", "gold": 2, "rounds": [["It is 2.", "So 2."]] * 4}
    Path("debates.jsonl").write_text(json.dumps(debate) + "\n")


def validate_command(command, *overrides):
    reject_unused_settings(overrides, [Usage(command, load_settings(overrides))])


@pytest.mark.parametrize(("command", "override", "enabling_overrides"), CASES)
def test_override_without_effect_is_an_error(command, override, enabling_overrides):
    key = override.lstrip("+").partition("=")[0]
    with pytest.raises(UserError, match=rf"^{re.escape(key)}\S* has no effect .*: "):
        validate_command(*command.split(), override)
    if enabling_overrides:
        validate_command(*command.split(), override, *enabling_overrides.split())


def test_rules_name_existing_settings():
    keys = dict(iterate_entries(msgspec.to_builtins(load_settings()))).keys()
    assert {key for rule in (*SCOPE_RULES, *CONFLICT_RULES) for key in rule.keys.split()} <= keys


def test_judge_rejects_an_ignored_prompt_and_uses_it_with_the_suggested_protocol(metamod, server):
    overrides = [*server.overrides(), "data.test=[scores.csv]", f"debate.opening_prompt={PROMPT}"]
    (line,) = metamod("judge", *overrides, code=1).err.splitlines()
    assert "set debate.protocol=collab" in line and not server.requests
    metamod("judge", *overrides, "debate.protocol=collab")
    assert server.prompts[0].startswith("Judge: ")


def test_overrides_of_a_rollout_are_accepted_when_it_is_replayed(metamod, endpoint_job):
    overrides = [*endpoint_job, "debate.n=2", "debaters.temperature=1", "+debaters.options.stop=[END]"]
    replay = [*overrides, f"data.test=[{metamod('rollout', *overrides).directory}]", "eval.policies=[vote]"]
    metamod("eval", *replay)
    assert "debaters.temperature has no effect" in metamod("eval", *replay, "debaters.temperature=0", code=1).err


def test_overrides_of_a_training_are_accepted_with_its_moderator():
    overrides = ["train.steps=3", "moderator.view=digest", "reward.lookahead=true", "reward.price=0.1"]
    Path("training").mkdir()
    write_manifest(Stage(Path("training"), {}), load_settings(overrides))
    for command in ("eval", "ask"):
        validate_command(command, *overrides, "moderator.path=training/moderator")
        with pytest.raises(UserError, match=r"reward\.price has no effect"):
            validate_command(command, *overrides, "moderator.path=training/moderator", "reward.price=0.2")


def test_hydra_override_needs_a_sweep(metamod, endpoint_job):
    assert "has no effect without -m" in metamod("rollout", *endpoint_job, "hydra.run.dir=elsewhere", code=1).err


def test_disabled_preset_value_is_reported_and_may_be_reset(capsys):
    validate_command("judge", "preset=demo", "data.test=[scores.csv]")
    assert "preset: debate.opening_prompt has no effect on items to judge" in capsys.readouterr().err
    validate_command("judge", "preset=demo", "data.test=[scores.csv]", "debate={opening_prompt:null,later_prompt:null}")
    assert not capsys.readouterr().err


@pytest.mark.parametrize("command", PIPELINE_COMMANDS)
def test_pipeline_commands_share_one_set_of_overrides(command):
    overrides = f"""{ENDPOINT} debaters.timeout=5 data.train=[questions.csv] data.test=[gsm8k] data.kind=number
        data.validation=0.2 debate.n=2 label.scope=round reward.control=2 moderator.view=round moderator.dtype=fast
        train.steps=3 train.heldout.limit=4 eval.n=[4] eval.policies=[fixed,adaptive] eval.samples=4"""
    validate_command(command, *overrides.split())


def list_documented_commands():
    """Yield the arguments of each `metamod` command in the docs, and of `make sweep`."""
    substitutions = {
        r"\\\n": " ",
        r"\$MINE": "preset=cluster",
        r"--config-dir lab (-m )?preset=\S+": r"\1preset=cluster",
        r"\$PANEL": f"{ENDPOINT} debaters.model=[A,B,C,D] judge.model=E",
        r"make sweep ARGS='(.*)'": r"metamod eval -m \1",
        r"make (\w+) ARGS='(.*)'": r"metamod \1 \2",
        r"(sbatch .*slurm.sbatch|docker run .*metamod-gpu\S+)": "metamod",
        " …$": "",
        "=prices.yaml": "=" + shlex.quote(str(REPOSITORY / "tests" / "support" / "prices.yaml")),
    }
    for page in [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]:
        text = page.read_text()
        for pattern, replacement in substitutions.items():
            text = re.sub(pattern, replacement, text, flags=re.M)
        for command in re.findall(r"^ *metamod ((?:rollout|dataset|train|eval|judge|ask|serve) .*)", text, re.M):
            yield shlex.split(command, comments=True)
    (default_sweep,) = re.findall(r"eval -m .*,,(.*)\)", (REPOSITORY / "Makefile").read_text())
    for preset in ("demo", "cluster"):
        yield ["eval", "-m", f"preset={preset}", *default_sweep.split()]


@pytest.mark.parametrize("argv", list(list_documented_commands()), ids=" ".join)
def test_documented_command_has_no_unused_setting(argv, capsys):
    arguments = parse_arguments(argv)
    if getattr(arguments, "multirun", False):
        job_settings = [job.settings for job in expand_sweep(arguments.overrides, None).jobs]
    else:
        job_settings = [load_settings(arguments.overrides)]
    question_file = getattr(arguments, "file", None)
    reject_unused_settings(
        arguments.overrides, [Usage(arguments.command, settings, question_file) for settings in job_settings]
    )
    assert not capsys.readouterr().err
