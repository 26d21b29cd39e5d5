"""`logistic` as a cascade, and the order that is recommended for it."""

import json
from statistics import fmean

import pytest
from msgspec.structs import replace

from metamod.debate.cascade import convert_to_cascade
from metamod.debate.pricing import price_debate
from metamod.evaluation.cascade_order import iterate_order_notes, recommend_order
from metamod.moderator.cascade_gain import list_scopes
from metamod.moderator.logistic import LogisticPolicy
from metamod.records import list_states
from metamod.settings.cost import Price
from support.debates import build_debate, build_panel_debates, write_debates
from support.panels import read_result_rows
from support.prices import write_prices

ACCURACIES = {"large": 0.97, "small": 0.85, "tiny": 0.85, "useless": 0.05}
PRICES = {"large": 100, "small": 4, "tiny": 2, "useless": 50, "dear": 10_000}
COST_WEIGHT = 30  # a reply of `large` costs 0.09 correct answers


def build_priced_debates(accuracies, count=400, **keywords):
    prices = {model: Price(input=price, output=price) for model, price in PRICES.items()}
    return [price_debate(debate, prices) for debate in build_panel_debates(accuracies, count, **keywords)]


def count_replies(policy, debate):
    return next(len(state.rounds[0]) for state in list_states(convert_to_cascade(debate)) if policy(state).stop)


def fit_cascade(debates, cost_weight=COST_WEIGHT):
    return LogisticPolicy.fit(map(convert_to_cascade, debates), cost_weight)


def test_logistic_asks_the_large_member_only_after_a_disagreement(tmp_path):
    panel = ("tiny", "small", "large")
    fit_cascade(build_priced_debates({model: ACCURACIES[model] for model in panel})).save(tmp_path)
    policy = LogisticPolicy.load(tmp_path)
    assert [count_replies(policy, build_debate([answers], debaters=panel)) for answers in ("774", "784")] == [2, 3]


def test_stop_step_depends_on_the_panel():
    cheap, dear = (build_priced_debates({"tiny": 0.5, model: 0.97}) for model in ("small", "dear"))
    policy = fit_cascade([*cheap, *dear])
    assert [fmean(count_replies(policy, debate) for debate in debates) for debates in (cheap, dear)] == [2, 1]


def test_question_without_a_task_gets_the_gain_of_the_only_training_task():
    debates = build_priced_debates(ACCURACIES, 100)
    model, state = fit_cascade(debates).cascade_gains[3], list_states(convert_to_cascade(debates[0]))[0]
    live_state = replace(state, question=replace(state.question, task="ask"), debaters=())
    features = (1, 0.9, 0.25, 0, 0)
    assert model.predict_gain(list_scopes(live_state), features) == model.predict_gain(list_scopes(state), features)


def test_logistic_fitted_on_debates_waits_for_all_opening_replies():
    debates = build_panel_debates(ACCURACIES, 50)
    assert count_replies(LogisticPolicy.fit(debates, 0.01), debates[0]) == 4


def test_continuation_value_counts_only_the_later_replies():
    debates = [build_debate(["54"], id=f"q{index}", debaters=("a", "b")) for index in range(50)]
    assert fit_cascade(debates, 1).compute_continuation_values(convert_to_cascade(debates[0])) == [0.97, 0]


def test_recommendation_omits_a_useless_member_and_asks_the_large_one_last():
    result, best_member = recommend_order(build_priced_debates(ACCURACIES), COST_WEIGHT)
    assert (sorted(result.order[:2]), result.order[2:], best_member.order) == ([2, 3], (1,), (1,))
    assert result.cost < best_member.cost / 2


def test_recommendation_may_be_one_member_and_keeps_the_original_numbers():
    debates = build_priced_debates({"useless": 0.05, "small": 0.9}, 100)
    (note,) = iterate_order_notes(debates, COST_WEIGHT, (4, 3), 0)
    assert "debate.order=[3] (small alone)" in note


@pytest.mark.parametrize(("debaters", "expected_count"), [(("a", "b"), 1), (("a", "a"), 0)])
def test_no_order_is_recommended_from_few_debates_or_for_one_model(debaters, expected_count):
    debates = [replace(debate, debaters=debaters) for debate in build_panel_debates({"a": 0.5, "b": 0.5}, 49)]
    notes = list(iterate_order_notes(debates, 0.01, (), 0))
    assert [note.startswith("No debate.order") for note in notes] == [True] * expected_count


def test_recommended_order_can_be_passed_to_eval(metamod, tmp_path):
    overrides = [
        f"data.train={write_debates(tmp_path / 'train.jsonl', build_panel_debates(ACCURACIES, 300))}",
        f"data.test={write_debates(tmp_path / 'test.jsonl', build_panel_debates(ACCURACIES, 100, seed=1))}",
        write_prices(tmp_path, {model: (price, price) for model, price in PRICES.items()}),
        *(f"cost.value_per_answer={1 / COST_WEIGHT}", "debate.protocol=cascade", "eval.policies=[logistic,vote@0]"),
    ]
    notes = json.loads((metamod("eval", *overrides).directory / "results.json").read_text())["notes"]
    (override,) = (word for note in notes for word in note.split() if word.startswith("debate.order="))
    rows = read_result_rows(metamod("eval", *overrides, override).directory)
    assert rows["vote@0"]["turns"] == 3
    assert rows["logistic"]["turns"] < 2.5
    assert rows["logistic"]["accuracy"] > 0.9
