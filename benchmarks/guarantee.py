"""How often the guarantee of `moderator.threshold.target_accuracy` fails, against its `failure_probability` of 5%.

    python benchmarks/guarantee.py [DEBATES.jsonl ...]

Each trial selects a threshold on a sample of questions, and fails if the true accuracy of the answers that it leaves
unflagged is below the target. A trial in which no threshold passes flags everything: it has coverage 0 and does not
fail. `empirical` is the rule that takes the lowest threshold whose accuracy on the sample reaches the target.

The simulation knows the true accuracy. For each file of debates, a trial splits the questions at random, fits
`logistic` on one third, and treats the others as the population: it samples questions from them with replacement, and
the true accuracy is that on all of them. Each file is also replayed as a cascade.
"""

import sys
from collections import defaultdict
from functools import partial
from random import Random
from statistics import fmean

import numpy as np

from metamod.moderator.guarantee import GuaranteeRecord, UnprovenTargetError, select_guarantee
from metamod.settings.models import ThresholdSettings

SIMULATED_TRIAL_COUNT, SPLIT_COUNT, SAMPLES_PER_SPLIT = 1000, 10, 50
THRESHOLDS = np.arange(101) / 100
LEVELS = [percent / 100 for percent in range(1, 100, 2)]  # the simulated confidences, which are equally likely
# The probability that an answer is correct, by its confidence, for a target of 0.8.
SCENARIOS = {
    "calibrated": lambda confidence: confidence,
    "overconfident": lambda confidence: confidence**2,
    "wrong when most confident": lambda confidence: 0.5 if confidence > 0.9 else 0.5 + confidence / 2,
    "always just below the target": lambda confidence: 0.799,
}


def select_guaranteed_threshold(records, target):
    try:
        return select_guarantee(records, ThresholdSettings(target_accuracy=target), hint="").threshold
    except UnprovenTargetError:
        return None


def select_empirical_threshold(records, target):
    curve = measure_thresholds(records)
    return next((threshold for threshold, (_, accuracy) in curve.items() if accuracy >= target), None)


def measure_thresholds(records):
    """Return the coverage and the accuracy of the unflagged answers, by threshold."""
    step_count = max(len(record.steps) for record in records)
    steps = np.array([record.steps + ((-1, False),) * (step_count - len(record.steps)) for record in records])
    is_reached = steps[..., 0] >= THRESHOLDS[:, None, None]  # by threshold, record and step
    is_selected = is_reached & (is_reached.cumsum(axis=2) == 1)
    counts, correct_counts = is_selected.sum(axis=(1, 2)), (is_selected * steps[..., 1]).sum(axis=(1, 2))
    points = zip(counts / len(records), correct_counts / np.maximum(counts, 1), strict=True)
    return dict(zip(THRESHOLDS.tolist(), points, strict=True))


def measure_scenario(get_accuracy, threshold):
    accuracies = [get_accuracy(level) for level in LEVELS if level >= threshold]
    return len(accuracies) / len(LEVELS), fmean(accuracies)


def run_trial(select_threshold, records, target, measure_population):
    """Return whether the trial fails, and its true coverage."""
    if (threshold := select_threshold(records, target)) is None:
        return False, 0
    coverage, accuracy = measure_population(threshold)
    return accuracy < target, coverage


def simulate_trials(select_threshold, scenario, question_count, debates_per_question, trial_count):
    """Return the failure rate and the mean coverage. The debates on one question are identical, the worst case."""
    rng, get_accuracy, trials = Random(0), SCENARIOS[scenario], []
    for _ in range(trial_count):
        records = []
        for index, confidence in enumerate(rng.choices(LEVELS, k=question_count)):
            steps = ((confidence, rng.random() < get_accuracy(confidence)),)
            records += [GuaranteeRecord(str(index), steps)] * debates_per_question
        trials.append(run_trial(select_threshold, records, 0.8, partial(measure_scenario, get_accuracy)))
    return summarize_trials(trials)


def resample_splits(debates, targets):
    """Return the trials by target and rule. `debates` has one debate per question."""
    from metamod.evaluation.guarantee_records import build_guarantee_record
    from metamod.moderator.base import PolicySpec
    from metamod.moderator.logistic import LogisticPolicy

    rng, trials, fit_count = Random(0), defaultdict(list), len(debates) // 3
    for _ in range(SPLIT_COUNT):
        rng.shuffle(debates)
        policy = LogisticPolicy.fit(debates[:fit_count], 0.01)
        answer_spec = PolicySpec("logistic", lambda _, policy=policy: policy.select_best_answer)
        population = [build_guarantee_record(answer_spec, debate, {}) for debate in debates[fit_count:]]
        true_curve = measure_thresholds(population)
        for _ in range(SAMPLES_PER_SPLIT):
            draws = rng.choices(population, k=len(debates) // 2)
            sample = [GuaranteeRecord(str(index), record.steps) for index, record in enumerate(draws)]
            for target in targets:
                for rule in RULES:
                    trials[target, rule].append(run_trial(rule, sample, target, true_curve.get))
    return trials


def summarize_trials(trials):
    return tuple(map(fmean, zip(*trials, strict=True)))


def print_row(label, summaries):
    print(f"| {label} | " + " | ".join(f"{value:.1%}" for summary in summaries for value in summary) + " |", flush=True)


def print_real_splits(path):
    from metamod.data import open_source
    from metamod.debate.cascade import convert_to_cascade
    from metamod.settings.load import load_settings

    debates = list({debate.cluster: debate for debate in open_source(path, "train", load_settings().data, 0)}.values())
    targets = (0.7, 0.8, 0.9, 0.95)
    for protocol, replayed_debates in (("debate", debates), ("cascade", list(map(convert_to_cascade, debates)))):
        trials = resample_splits(replayed_debates, targets)
        for target in targets:
            label = f"{path.rpartition('/')[2]}, {protocol}, {len(debates) // 2} questions, target {target}"
            print_row(label, [summarize_trials(trials[target, rule]) for rule in RULES])


RULES = (select_guaranteed_threshold, select_empirical_threshold)

if __name__ == "__main__":
    print("| trials | failures | coverage | empirical: failures | empirical: coverage |\n|---|---|---|---|---|")
    for path in sys.argv[1:]:
        print_real_splits(path)
    for scenario in () if sys.argv[1:] else SCENARIOS:
        for question_count, debate_count in ((100, 1), (300, 5), (1000, 1)):
            summaries = [
                simulate_trials(rule, scenario, question_count, debate_count, SIMULATED_TRIAL_COUNT) for rule in RULES
            ]
            print_row(f"{scenario}, {question_count} questions × {debate_count}", summaries)
