import csv
import json

import pytest

from metamod.utils.text import format_dollars
from support.debates import build_debate, write_debates
from support.moderators import save_metadata, stop_on_agreement
from support.panels import JUDGES, ScriptedPanel, build_panel_overrides, read_result_rows, read_verdicts
from support.prices import write_prices

# Every reply has 20 input and 10 output tokens, so `small` costs $0.04 per turn, `large` $0.50 and `base` $0.003.
PRICES = {"small": (1000, 2000), "large": (10_000, 30_000), "base": (100, 100)}
PANEL = ("small", "large")


@pytest.fixture
def recorded_job(tmp_path):
    debates = [
        build_debate([["4", "4"], ["4", "4"]], id="agreed", debaters=PANEL),
        build_debate([["5", "4"], ["4", "4"]], id="split", debaters=PANEL),
    ]
    return [f"data.test=[{write_debates(tmp_path / 'test.jsonl', debates)}]"]


def read_costs(directory):
    return {policy: row["cost"] for policy, row in read_result_rows(directory).items()}


def test_cost_is_the_mean_per_debate_at_each_members_price(metamod, recorded_job, tmp_path):
    policies = "eval.policies=[single,alone,vote@0,vote,consensus]"
    result = metamod("eval", *recorded_job, policies, write_prices(tmp_path, PRICES))
    expected = {"single": 0.04, "vote@0": 0.54, "vote": 1.08, "consensus": 0.81, "alone1": 0.04, "alone2": 0.5}
    assert read_costs(result.directory) == pytest.approx(expected)
    assert "$0.810" in result.err and "Accuracy against cost" in (result.directory / "report.html").read_text()
    with (result.directory / "outcomes.csv").open() as file:
        costs = [float(row["cost"]) for row in csv.DictReader(file) if row["policy"] == "consensus"]
    assert sorted(costs) == pytest.approx([0.54, 1.08])


def test_cascade_pays_for_the_members_that_it_asks(metamod, recorded_job, tmp_path):
    cascade = ["debate.protocol=cascade", "debate.order=[2]", "eval.policies=[vote]"]
    result = metamod("eval", *recorded_job, *cascade, write_prices(tmp_path, PRICES))
    assert read_costs(result.directory) == pytest.approx({"vote": 0.5})


def test_results_have_no_cost_without_prices(metamod, recorded_job):
    directory = metamod("eval", *recorded_job, "eval.policies=[fixed]").directory
    for name in ("results.json", "results.csv", "results.md", "outcomes.jsonl", "outcomes.csv"):
        assert "cost" not in (directory / name).read_text()
    assert "cost" not in json.loads((directory / "manifest.json").read_bytes())["key"]


def test_moderator_is_included_and_repriced_without_new_requests(metamod, server, recorded_job, tmp_path):
    server.reply = stop_on_agreement
    job = [*recorded_job, *server.overrides("moderator"), f"moderator.path={save_metadata(tmp_path / 'trained')}"]
    job.append("eval.policies=[moderator]")
    row = read_result_rows(metamod("eval", *job, write_prices(tmp_path, PRICES)).directory)["moderator"]
    assert (row["moderator_cost"], row["cost"]) == pytest.approx((0.0045, 0.8145))
    repriced = metamod("eval", *job, write_prices(tmp_path, PRICES | {"trained": (1000, 1000)}))
    assert read_costs(repriced.directory) == pytest.approx({"moderator": 0.855})
    assert len(server.requests) == 3


def test_judge_includes_the_final_judge(metamod, server, tmp_path):
    server.reply = ScriptedPanel({"Hello.": ["123"]})
    (tmp_path / "items.csv").write_text("id,instruction,response,label\nitem,Greet.,Hello.,4\n")
    prices = write_prices(tmp_path, dict.fromkeys(JUDGES, PRICES["small"]) | {"chief": PRICES["large"]})
    job = [*build_panel_overrides(server, rounds=1), f"data.test=[{tmp_path / 'items.csv'}]", prices]
    result = metamod("judge", *job, "judge.policies=[collab,vote@0,final_judge,constant]")
    expected = {"collab": 0.62, "vote@0": 0.12, "final_judge": 0.5, "constant": 0}
    assert read_costs(result.directory) == pytest.approx(expected)
    assert [verdict["cost"] for verdict in read_verdicts(result.directory).values()] == pytest.approx([0.62])
    assert "cost: spent $1.12 on new requests" in result.err


def test_self_consistency_matches_dollars(metamod, server, tmp_path):
    job = [*server.overrides(model="[small,large]"), "debate.n=2", "debate.rounds=1", "data.test=[sums]"]
    job += ["data.limit=2", "eval.policies=[vote,self_consistency]", "eval.samples=8"]
    result = metamod("eval", *job, write_prices(tmp_path, {"small": (1000, 1000), "large": (4000, 4000)}))
    assert read_costs(result.directory) == pytest.approx({"vote": 0.15, "self_consistency": 0.15})


@pytest.mark.parametrize(("value_per_answer", "expected_rounds"), [(10, 2), (0.5, 1)])
def test_logistic_continues_only_if_answer_value_exceeds_round_cost(
    metamod, tmp_path, value_per_answer, expected_rounds
):
    job = ["eval.policies=[logistic]", write_prices(tmp_path, PRICES), f"cost.value_per_answer={value_per_answer}"]
    for split in ("train", "test"):
        debates = [build_debate([["5", "6"], ["4", "4"]], id=f"{split}{index}", debaters=PANEL) for index in range(30)]
        job.append(f"data.{split}=[{write_debates(tmp_path / f'{split}.jsonl', debates)}]")
    assert read_result_rows(metamod("eval", *job).directory)["logistic"]["rounds"] == expected_rounds


def test_sweep_compares_costs(metamod, recorded_job, tmp_path):
    result = metamod("eval", "-m", *recorded_job, "eval.policies=[vote]", "seed=0,1", write_prices(tmp_path, PRICES))
    rows = json.loads((result.directory / "comparison.json").read_bytes())["rows"]
    assert [row["cost"] for row in rows] == pytest.approx([1.08, 1.08])


@pytest.mark.parametrize(
    "overrides",
    [
        ["debaters.model=[small,unlisted]", "eval.policies=[vote]"],
        ["eval.backbones=[unlisted]", "eval.policies=[vote]"],
        ["moderator.model=unlisted", "eval.policies=[prompted]"],
    ],
)
def test_unpriced_model_is_named_before_any_request(metamod, server, tmp_path, overrides):
    job = [*server.overrides(model="small"), *server.overrides("moderator"), "data.test=[sums]", "data.limit=2"]
    result = metamod("eval", *job, *overrides, write_prices(tmp_path, PRICES), code=1)
    assert "has no price for the model unlisted" in result.err
    assert not server.requests


def test_unpriced_recorded_member_is_named(metamod, recorded_job, tmp_path):
    result = metamod("eval", *recorded_job, "eval.policies=[vote]", write_prices(tmp_path, {"small": (1, 1)}), code=1)
    assert "has no price for the model large" in result.err


@pytest.mark.parametrize(
    ("amount", "expected"), [(0, "$0.00"), (1.234e-7, "$0.000000123"), (0.5, "$0.500"), (1234.567, "$1,234.57")]
)
def test_small_amounts_are_not_rounded_to_zero(amount, expected):
    assert format_dollars(amount) == expected
