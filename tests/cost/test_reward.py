import pyarrow.parquet as pq
import pytest

from metamod.debate.pricing import price_debate
from metamod.moderator.action_scores import ActionDistribution, ActionScores
from metamod.moderator.answer_features import collect_candidates
from metamod.moderator.calibration import Calibration, CalibrationStep
from metamod.records import list_states
from metamod.settings.cost import Price
from support.debates import build_debate, write_debates
from support.prices import write_prices
from support.scoring import CALIBRATION

# Every reply has 20 input and 10 output tokens, so a round of the panel costs $0.54.
PRICES = {"small": (1000, 2000), "large": (10_000, 30_000), "base": (0, 0)}


def build_late_debate(index):
    """Only the second round has the correct answer."""
    return build_debate([["5", "6"], ["4", "4"]], id=f"d{index}", debaters=("small", "large"))


@pytest.fixture
def build_dataset(metamod, server, tmp_path):
    debates = write_debates(tmp_path / "train.jsonl", map(build_late_debate, range(20)))

    def run_dataset(prices, *overrides):
        job = [*server.overrides("moderator", "base"), f"data.train=[{debates}]", "reward.lookahead=true"]
        return metamod("dataset", *job, *overrides, *([write_prices(tmp_path, prices)] if prices else [])).directory

    return run_dataset


def read_continuation_value(directory):
    return pq.read_table(directory / "train.parquet").to_pylist()[0]["extra_info"]["worth"]


def test_continuing_costs_the_next_round_and_the_next_decision(build_dataset):
    assert read_continuation_value(build_dataset(PRICES, "cost.value_per_answer=2")) == pytest.approx(1 - 0.54 / 2)
    directory = build_dataset(PRICES | {"base": (1000, 2000)}, "cost.value_per_answer=2")
    prompt_tokens = pq.read_table(directory / "train.parquet").to_pylist()[1]["extra_info"]["prompt_tokens"]
    assert read_continuation_value(directory) == pytest.approx(1 - (0.54 + prompt_tokens / 1000 + 0.02) / 2)


def test_default_value_applies_reward_price_to_the_mean_token(build_dataset):
    values = [read_continuation_value(build_dataset(prices, "reward.price=2")) for prices in (PRICES, None)]
    assert values == pytest.approx([1 - 2 * 0.06] * 2)


def test_only_prices_that_reach_the_reward_change_the_dataset(build_dataset):
    first = build_dataset(PRICES)
    assert build_dataset(PRICES | {"unused": (1, 1)}) == first
    others = [build_dataset(PRICES | {"small": (1, 1)}), build_dataset(PRICES, "cost.value_per_answer=1")]
    assert len({first, *others, build_dataset(None)}) == 4
    assert build_dataset(PRICES, "reward.lookahead=false") == build_dataset(None, "reward.lookahead=false")


@pytest.mark.parametrize(("moderator_price", "expected_accuracy"), [(Price(0, 0), 1), (Price(10_000, 0), 0)])
def test_default_threshold_trades_accuracy_against_dollars(moderator_price, expected_accuracy):
    debate = price_debate(build_late_debate(0), {model: Price(*price) for model, price in PRICES.items()})
    scores = []
    for state in list_states(debate):
        answers = {answer: candidate.features for answer, candidate in collect_candidates(state).items()}
        distribution = ActionDistribution(0.1, [1 / len(answers)] * len(answers))
        scores.append(ActionScores(answers, distribution, state.last, 100, 10))
    questions = [[CalibrationStep.from_debate(debate, scores, moderator_price)]] * 20
    assert Calibration.fit(CALIBRATION.logistic_weights, questions, price=1).base_rate == expected_accuracy
