"""A policy that was fitted or certified on one cascade, used with another protocol or member order."""

import pytest

from metamod import Moderator, UserError
from metamod.moderator.fitted_cascades import FittedCascades
from support.debates import build_panel_debates, write_debates
from support.moderators import save_metadata

ACCURACIES = {"large": 0.95, "unused": 0.4, "small": 0.5}
CASCADE, ORDER = "debate.protocol=cascade", "debate.order=[3,1]"
TARGET = "moderator.threshold.target_accuracy=0.7"


@pytest.fixture
def write_source(tmp_path):
    return lambda seed: write_debates(tmp_path / f"{seed}.jsonl", build_panel_debates(ACCURACIES, 150, seed))


@pytest.fixture
def directory(metamod, write_source):
    return metamod("fit", f"data.train={write_source(0)}", CASCADE, ORDER).directory


@pytest.fixture
def run_ask(metamod, server):
    server.reply = lambda body: "<answer>4</answer>" if body["model"] in ACCURACIES else "CONTINUE"

    def run_command(directory, *overrides, models="[large,unused,small]", code=0):
        server.requests.clear()
        source = "--file", "sums", "data.limit=1"
        result = metamod(
            "ask", *source, f"moderator.path={directory}", *server.overrides(model=models), *overrides, code=code
        )
        return result.err, [body["model"] for body in server.requests if body["model"] in ACCURACIES]

    return run_command


@pytest.mark.parametrize(
    ("models", "overrides"),
    [
        ("[large,unused,small]", []),
        ("[large,unused,small]", [CASCADE, ORDER]),
        ("[unused,large,small]", [CASCADE]),
        ("[small,large]", ["debate.n=2"]),
    ],
)
def test_ask_defaults_to_the_fitted_cascade(run_ask, directory, models, overrides):
    assert run_ask(directory, *overrides, models=models)[1] == ["small", "large"]


@pytest.mark.parametrize("round_count", [1, 2])
def test_ask_defaults_to_the_cascade_of_a_trained_moderator(run_ask, server, tmp_path, round_count):
    directory = save_metadata(tmp_path / "moderator", cascade_panels=(("small", "large"),), rounds=round_count)
    _, requested_models = run_ask(directory, *server.overrides("moderator", "moderator"))
    assert (requested_models[:2], len(requested_models)) == (["small", "large"], 2 * round_count)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([CASCADE, "debate.order=[1,3]"], "is for the cascade small, large, not for large, small"),
        ([CASCADE, "debate.order=[3,1,2]"], "not for small, large, unused"),
        (["debate.protocol=debate"], "set debate.protocol=cascade"),
    ],
)
def test_ask_rejects_another_cascade_before_any_request(run_ask, directory, overrides, message):
    error, requested_models = run_ask(directory, *overrides, code=1)
    assert message in error and not requested_models


def test_api_rejects_another_order(directory):
    with Moderator.load(directory) as moderator:
        assert not moderator.decide("Why?", [["<answer>4</answer>"]], debaters=["org/small", "new"]).stop
        with pytest.raises(UserError, match="not for large, small"):
            moderator.decide("Why?", [["<answer>4</answer>"]], debaters=["large", "small"])


def test_target_follows_the_certified_cascade(metamod, run_ask, write_source):
    directory = metamod("fit", f"data.train={write_source(0)}").directory
    metamod("certify", f"moderator.path={directory}", f"data.train={write_source(1)}", CASCADE, "debate.order=[3,2,1]")
    error, requested_models = run_ask(directory, TARGET)
    assert requested_models[0] == "small" and "does not cover" not in error
    assert (
        "the guarantee of logistic is for the cascade"
        in run_ask(directory, TARGET, CASCADE, "debate.order=[1,2,3]", code=1)[0]
    )
    with Moderator.load(directory, target_accuracy=0.7) as moderator:
        assert (moderator.debaters, moderator.cascade_length) == (("small", "unused", "large"), 3)


def test_certify_keeps_the_records_of_the_fitted_cascade(metamod, directory, write_source):
    overrides = "certify", f"moderator.path={directory}", f"data.train={write_source(1)}"
    metamod(*overrides, CASCADE, ORDER)
    records = (directory / "guarantee.jsonl").read_bytes()
    assert "set debate.protocol=cascade" in metamod(*overrides, code=1).err
    assert "is for the cascade small, large" in metamod(*overrides, CASCADE, code=1).err
    assert (directory / "guarantee.jsonl").read_bytes() == records


def test_eval_notes_another_protocol_or_order(metamod, directory, write_source):
    metamod("certify", f"moderator.path={directory}", f"data.train={write_source(1)}", CASCADE, ORDER)
    overrides = f"moderator.path={directory}", f"data.test={write_source(2)}", "eval.policies=[logistic]", TARGET
    errors = [" ".join(metamod("eval", *overrides, *extra).err.split()) for extra in ([], [CASCADE], [CASCADE, ORDER])]
    assert "logistic is for cascades" in errors[0] and "does not cover debates of 3 debaters" in errors[0]
    assert "logistic is for the cascade small, large" in errors[1]
    assert "logistic is for" not in errors[2] and "does not cover" not in errors[2]


@pytest.mark.parametrize(
    ("panels", "models", "expected_order"),
    [
        (["aaa"], "aaaaa", ()),
        (["ab", "ba"], "ba", ()),
        (["baa"], "aba", (2, 1, 3)),
        (["c"], "abc", (3,)),
        (["xy"], "abc", ()),
        ([["x/a", "y/a"]], ["y/a", "x/a"], (2, 1)),
    ],
)
def test_order_is_inferred_from_model_names(panels, models, expected_order):
    assert FittedCascades("logistic", panels).infer_order(models) == expected_order
