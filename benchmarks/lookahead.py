"""Measure the effect of the look-ahead reward, the exact objective and calibrated confidence on a 135M moderator.

    python benchmarks/lookahead.py OUT [--data DATA] [--seeds 0 1 2] [--parts ...]

The synthetic part needs no data. With `--data`, a moderator is also trained on DATA/debates/mmlu.* and tested on the
MedMCQA and MATH debates there, or on the files after `--test`. Finished runs in OUT are reused.
Intervals are 95%, over the test questions.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from itertools import accumulate, chain
from pathlib import Path
from statistics import fmean

import msgspec
from scipy import stats

import synthetic_debates as synthetic
from metamod.data import open_source
from metamod.moderator.metadata import ModeratorMetadata
from metamod.runtime.stage_directory import write_atomically
from metamod.settings.load import load_settings
from metamod.training.checkpoints import export_model

COMMON_OVERRIDES = ["preset=[demo,lookahead]", "data.limit=null", "train.heldout.enabled=false", "train.patience=1000"]
COMMON_OVERRIDES += ["train.checkpoint_every=1000", "train.learning_rate=1.3e-4", "train.exploration=0.04"]
COMMON_OVERRIDES += ["train.warm.steps=14"]
GRPO_OVERRIDES = ["train.objective=grpo", "train.exploration=0.02"]  # the default, as only the exact objective explores
SHORT_TRAINING = "train.steps=48"
PARTS = ("lookahead", "paper", "race")
FIXED_POLICIES = ["vote@0", "vote@1", "vote", "vote_all", "consensus", "logistic"]
MODERATOR = "moderator@99"  # the same policy, but the report skips its threshold curve, which queries every round


def run_command(command, *overrides):
    process = subprocess.run([sys.executable, "-m", "metamod", command, *overrides], stdout=subprocess.PIPE, check=True)
    return Path(process.stdout.decode().splitlines()[-1])


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write_debates(path, debates):
    write_atomically(path, msgspec.json.Encoder().encode_lines(debates))
    return path


def evaluate_policies(job, policies):
    outcomes = defaultdict(list)
    for outcome in read_jsonl(run_command("eval", *job, f"eval.policies=[{','.join(policies)}]") / "outcomes.jsonl"):
        outcomes[outcome["policy"]].append(outcome)
    return outcomes


def format_interval(outcomes, measure, scale=100, digits=1, baseline=None):
    """Format the mean, or the mean difference from `baseline`, with an interval clustered by question."""
    offsets = {outcome["id"]: measure(outcome) for outcome in baseline or ()}
    questions = defaultdict(list)
    for outcome in outcomes:
        questions[outcome["cluster"]].append(scale * (measure(outcome) - offsets.get(outcome["id"], 0)))
    mean = fmean(chain(*questions.values()))
    residuals = [sum(values) - mean * len(values) for values in questions.values()]
    half_width = stats.t.ppf(0.975, len(questions) - 1) * stats.sem(residuals) * len(questions) / len(outcomes)
    return f"{mean:{'+' if baseline else ''}.{digits}f} ± {half_width:.{digits}f}"


def print_table(header, rows):
    print("", *(f"| {' | '.join(map(str, row))} |" for row in [header, ["--:"] * len(header), *rows]), sep="\n")


def is_correct(outcome):
    return outcome["correct"]


def count_tokens(outcomes):
    return sum(outcome["input_tokens"] + outcome["output_tokens"] for outcome in outcomes)


def compute_reward(outcome):
    """Return correctness minus the price of the rounds after the first."""
    return outcome["correct"] - synthetic.PRICE * 3 * synthetic.TURN_TOKENS / 1000 * (outcome["rounds"] - 1)


def read_validation_curve(trained):
    """Return (training seconds, validation reward) pairs, excluding start-up, validation and checkpoints."""
    steps = read_jsonl(trained / "metrics.jsonl")
    elapsed = accumulate(step.get("timing_s/step", 0) - step.get("timing_s/save_checkpoint", 0) for step in steps)
    return [(seconds, step["val/reward"]) for seconds, step in zip(elapsed, steps, strict=True) if "val/reward" in step]


def remove_calibration(moderator, output_directory):
    """Copy `moderator` without its calibration, so that it generates its decisions."""
    copy = output_directory / "uncalibrated" / moderator.parent.name
    export_model(moderator, copy, msgspec.structs.replace(ModeratorMetadata.load(moderator), calibration=None))
    return copy


def build_synthetic_job(output_directory):
    job = [*COMMON_OVERRIDES, f"out={output_directory}", "data.validation=0.03", f"reward.price={synthetic.PRICE}"]
    for split, count in (("train", 600), ("test", 200)):
        path = write_debates(output_directory / f"synthetic-{split}.jsonl", synthetic.generate_debates(split, count))
        job.append(f"data.{split}=[{path}]")
    return job


def train_moderators(output_directory, job, parts):
    if "lookahead" in parts:
        trained = run_command("train", *job, "train.steps=84") / "moderator"
        yield "look-ahead", trained
        yield "look-ahead, uncalibrated", remove_calibration(trained, output_directory)
    if "paper" in parts:
        trained = run_command("train", *job, SHORT_TRAINING, "reward.lookahead=false") / "moderator"
        yield "the paper's reward, uncalibrated", remove_calibration(trained, output_directory)


def compare_rewards(output_directory, seeds, parts):
    job, by_seed = build_synthetic_job(output_directory), defaultdict(list)
    outcomes = evaluate_policies(job, [*FIXED_POLICIES, f"{synthetic.__file__}:decide_optimally"])
    best = outcomes["best policy"] = outcomes.pop(next(name for name in outcomes if name not in FIXED_POLICIES))
    fixed = max((outcomes[name] for name in FIXED_POLICIES), key=lambda rows: fmean(map(compute_reward, rows)))
    test_job = [override for override in job if not override.startswith(("train.", "reward.", "data.validation"))]
    for seed in seeds:
        for name, moderator in train_moderators(output_directory, [*job, f"train.seed={seed}"], parts):
            seed_outcomes = evaluate_policies([*test_job, f"moderator.path={moderator}"], [MODERATOR])[MODERATOR]
            outcomes[name] += seed_outcomes
            by_seed[name].append(f"{100 * fmean(map(compute_reward, seed_outcomes)):.1f}")
    rows = []
    for name, samples in outcomes.items():
        intervals = [format_interval(samples, compute_reward, baseline=baseline) for baseline in (None, best, fixed)]
        rows.append([name, *intervals, ", ".join(by_seed[name])])
    print_table(["SYNTHETIC", "reward", "against the best policy", "against the best fixed one", "by seed"], rows)


def compare_objectives(output_directory, seeds):
    job, rows = [*build_synthetic_job(output_directory), SHORT_TRAINING], []
    for seed in seeds:
        sampled, exact = (
            read_validation_curve(run_command("train", *job, f"train.seed={seed}", *objective))
            for objective in (GRPO_OVERRIDES, ["+train.verl.trainer.test_freq=6"])
        )
        rows.append([seed, *compare_curves(sampled, exact)])
    print_table(["seed", "start", "sampled: end", "s", "exact: end", "s", "s to match", "s to stay above"], rows)


def compare_curves(sampled, exact):
    has_caught_up = [reward >= sampled[-1][1] for _, reward in exact]
    first, lasting = (
        next(
            (f"{seconds:.0f}" for index, (seconds, _) in enumerate(exact) if all(has_caught_up[index : index + span])),
            "never",
        )
        for span in (1, len(exact))
    )
    ends = chain(*((f"{curve[-1][1]:.3f}", f"{curve[-1][0]:.0f}") for curve in (sampled, exact)))
    return [f"{exact[0][1]:.3f}", *ends, first, lasting]


def evaluate_on_recordings(output_directory, seeds, training, testing):
    """Partition the test debates among `seeds`, so that each debate is replayed once."""
    base = [*COMMON_OVERRIDES, f"out={output_directory}", "data.validation=0.08", "train.steps=16"]
    base += ["+train.verl.data.val_max_samples=30"]  # there is one checkpoint, and calibration still reads them all
    base += [f"data.train=[{','.join(map(str, training))}]"]
    debates = [debate for file in testing for debate in open_source(str(file), "test", load_settings().data, 0)]
    outcomes = defaultdict(list)
    for part, seed in enumerate(seeds):
        moderator = run_command("train", *base, f"train.seed={seed}") / "moderator"
        calibration = ModeratorMetadata.load(moderator).calibration
        test = write_debates(output_directory / f"recorded-test-{part}.jsonl", debates[part :: len(seeds)])
        job = [*base, f"moderator.path={moderator}", f"data.test=[{test}]"]
        seed_outcomes = evaluate_policies(job, [*FIXED_POLICIES, MODERATOR])
        seed_outcomes["moderator"] = [
            outcome | {"base_rate": calibration.base_rate} for outcome in seed_outcomes.pop(MODERATOR)
        ]
        for name, policy_outcomes in seed_outcomes.items():
            outcomes[name] += policy_outcomes
    best = max(FIXED_POLICIES[:-1], key=lambda name: fmean(map(is_correct, outcomes[name])))
    rows, baselines = [], (None, outcomes[best], outcomes["vote@0"])
    for name, samples in outcomes.items():
        intervals = [format_interval(samples, is_correct, baseline=baseline) for baseline in baselines]
        rows.append([name, *intervals, f"{count_tokens(samples) / count_tokens(outcomes['vote']):.0%}"])
    header = ["unseen tasks", "accuracy", f"against {best}", "against vote@0", "share of the full debate's tokens"]
    print_table(header, rows)
    print_table(["forecast", "Brier score", "less the confidence's"], list_brier_rows(outcomes["moderator"]))


def list_brier_rows(outcomes):
    def compute_squared_error(outcome):
        return (outcome["forecast"] - outcome["correct"]) ** 2

    def select_forecasts(name):
        return [outcome | {"forecast": outcome[name]} for outcome in outcomes if outcome["confidence"] is not None]

    rows, baselines = [], (None, select_forecasts("confidence"))
    for name in ("confidence", "base_rate", "vote_share"):
        forecasts = select_forecasts(name)
        rows.append([name, *(format_interval(forecasts, compute_squared_error, 1, 3, base) for base in baselines)])
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--test", type=Path, nargs="+", help="files of recorded debates")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS, help="on the synthetic debates")
    arguments = parser.parse_args()
    (output_directory := arguments.out.absolute()).mkdir(parents=True, exist_ok=True)
    if set(arguments.parts) - {"race"}:
        compare_rewards(output_directory, arguments.seeds, arguments.parts)
    if "race" in arguments.parts:
        compare_objectives(output_directory, arguments.seeds)
    if arguments.data:
        mmlu, *unseen = (sorted(arguments.data.glob(f"debates/{task}.*")) for task in ("mmlu", "medmcqa", "math"))
        evaluate_on_recordings(output_directory, arguments.seeds, mmlu, arguments.test or chain(*unseen))


if __name__ == "__main__":
    main()
