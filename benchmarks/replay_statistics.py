"""Checks the statistics: on an evaluation's outcomes against SciPy's resampling, and in a seeded simulation.

    PYTHONPATH=tests python benchmarks/replay_statistics.py EVAL_DIRECTORY

The first part uses none of metamod's code, only outcomes.jsonl and results.json.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import stats

from support.jsonl import read_jsonl
from support.simulation import simulate_familywise_error_rate, simulate_interval_coverage

RESAMPLE_COUNT = 10_000
TRIAL_COUNT = 4_000


def count_by_question(directory: Path) -> dict[tuple, np.ndarray]:
    """Return the correct and total debate counts of every question, by cell and policy."""
    counts = defaultdict(lambda: defaultdict(lambda: np.zeros(2, int)))
    for outcome in read_jsonl(directory / "outcomes.jsonl"):
        for cell in ((outcome["task"], outcome["backbone"], outcome["n"]), ("all", "all", 0)):
            counts[*cell, outcome["policy"]][outcome["cluster"]] += outcome["correct"], 1
    return {key: np.array([clusters[name] for name in sorted(clusters)]).T for key, clusters in counts.items()}


def compute_bootstrap_interval(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    def compute_ratio(sums, sizes, axis):
        return sums.sum(axis) / sizes.sum(axis)

    options = {"paired": True, "n_resamples": RESAMPLE_COUNT, "method": "percentile", "rng": 0}
    return np.array(stats.bootstrap((sums, sizes), compute_ratio, **options).confidence_interval)


def compute_permutation_p_value(differences: np.ndarray) -> float:
    data = [np.append(differences[differences != 0], [0, 0])]  # zeros have no effect, but SciPy needs two values
    return stats.permutation_test(data, np.sum, permutation_type="samples", n_resamples=RESAMPLE_COUNT, rng=0).pvalue


def compare_with_scipy(directory: Path) -> None:
    results, counts = json.loads((directory / "results.json").read_text()), count_by_question(directory)
    errors = defaultdict(list)
    for row in results["rows"] + results["overall"]:
        cell = row["task"], row["backbone"], row["n"]
        successes, sizes = counts[*cell, row["policy"]]
        errors["accuracy, points"].append(100 * (row["accuracy"] - successes.sum() / sizes.sum()))
        bounds = row["ci_low"], row["ci_high"]
        errors["its bounds, points"].extend(100 * (compute_bootstrap_interval(successes, sizes) - bounds))
        if "p_value" in row:
            differences = successes - counts[*cell, row["baseline"]][0]
            bounds = row["difference_low"], row["difference_high"]
            bound_errors = compute_bootstrap_interval(differences, sizes) - bounds
            errors["bounds of a difference, points"].extend(100 * bound_errors)
            errors["p"].append(row["p_value"] - compute_permutation_p_value(differences))
    for name, values in errors.items():
        median, maximum = np.quantile(np.abs(values), [0.5, 1])
        print(f"{name}: {len(values)} values, median deviation {median:.3f}, largest {maximum:.3f}")


def run_simulations() -> None:
    for question_count in (20, 100, 500):
        for debate_count in (1, 5):
            coverages = [
                simulate_interval_coverage(question_count, debate_count, accuracy, TRIAL_COUNT)
                for accuracy in (0.5, 0.7, 0.9)
            ]
            ranges = [f"{column.min():.1f} to {column.max():.1f}" for column in 100 * np.transpose(coverages)]
            error_rate = simulate_familywise_error_rate(question_count, debate_count, 8, TRIAL_COUNT // 4)
            print(
                f"{question_count} × {debate_count}: accuracy {ranges[0]}, difference {ranges[1]}, "
                f"family-wise error rate {100 * error_rate:.1f}"
            )


if __name__ == "__main__":
    compare_with_scipy(Path(sys.argv[1]))
    run_simulations()
