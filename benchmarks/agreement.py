"""metamod's agreement statistics and logistic fit against SciPy's and scikit-learn's: CPU time and results.

    uv run --with scikit-learn python benchmarks/agreement.py

The agreement workload has the size of `metamod judge` on SummEval: 4 criteria × 7 policies, each with 100 articles of
16 summaries and 1,000 resamples of the articles. The logistic workload is one fit on 100,000 examples of 8 features.
Each implementation runs in a process of its own, on one thread, and its CPU time includes its imports.
"""

import json
import os
import subprocess
import sys
import time

import numpy as np

ROW_COUNT, ARTICLE_COUNT, SUMMARY_COUNT, RESAMPLE_COUNT = 28, 100, 16, 1000
PENALTY = 0.5


def sample_scores():
    """Yield verdicts and ratings, each indexed by article and summary. A rating is the mean of three raters."""
    rng = np.random.default_rng(0)
    for _ in range(ROW_COUNT):
        ratings = rng.integers(3, 16, (ARTICLE_COUNT, SUMMARY_COUNT)) / 3
        yield np.clip(np.round(ratings + rng.normal(size=ratings.shape)), 1, 5), ratings


def measure_agreement_with_metamod():
    from metamod.evaluation.agreement import bootstrap_measures, measure_scores

    articles = [f"{index:03}" for index in range(ARTICLE_COUNT) for _ in range(SUMMARY_COUNT)]
    values = []
    for verdicts, ratings in sample_scores():
        row = bootstrap_measures(list(zip(articles, verdicts.flat, ratings.flat, strict=True)), measure_scores, seed=0)
        values += [row[name + suffix] for name in ("spearman", "kendall") for suffix in ("", "_low", "_high")]
    return values


def measure_agreement_with_scipy():
    """Compute only the two correlations, vectorized over the resamples. metamod's time includes eight more measures."""
    from scipy import stats

    resamples = np.random.default_rng(0).integers(ARTICLE_COUNT, size=(RESAMPLE_COUNT, ARTICLE_COUNT))
    indices = np.vstack([np.arange(ARTICLE_COUNT), resamples])
    values = []
    for scores in sample_scores():
        verdicts, ratings = (array[indices].reshape(len(indices), -1) for array in scores)
        for correlate in (stats.spearmanrho, stats.kendalltau):
            estimate, *distribution = correlate(verdicts, ratings, axis=1).statistic
            values += [estimate, *np.quantile(distribution, [0.025, 0.975])]
    return values


def sample_examples():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(100_000, 8))
    labels = rng.logistic(size=len(features)) < features @ rng.normal(size=8)
    return list(zip(features.tolist(), labels.tolist(), strict=True))


def fit_logistic_with_metamod():
    from metamod.moderator.logistic_regression import fit_logistic

    return fit_logistic(sample_examples(), [0.0] * 9, PENALTY)


def fit_logistic_with_scikit_learn():
    """Use a constant feature, since scikit-learn does not penalize its intercept and metamod does."""
    from sklearn.linear_model import LogisticRegression

    features, labels = zip(*sample_examples(), strict=True)
    model = LogisticRegression(alpha=PENALTY, fit_intercept=False, tol=1e-8)
    return model.fit([[1.0, *row] for row in features], labels).coef_[0].tolist()


def run_in_subprocess(function):
    command, environment = [sys.executable, __file__, function.__name__], os.environ | {"OMP_NUM_THREADS": "1"}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def main():
    print("| library implementation | metamod, CPU s | library, CPU s | largest difference |\n|---|--:|--:|--:|")
    for function, library_function in (
        (measure_agreement_with_metamod, measure_agreement_with_scipy),
        (fit_logistic_with_metamod, fit_logistic_with_scikit_learn),
    ):
        (values, seconds), (library_values, library_seconds) = map(run_in_subprocess, (function, library_function))
        difference = np.abs(np.subtract(values, library_values)).max()
        print(f"| {library_function.__name__} | {seconds:.2f} | {library_seconds:.2f} | {difference:.0e} |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps([globals()[sys.argv[1]](), time.process_time()]))
    else:
        main()
