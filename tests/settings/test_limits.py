import re
from pathlib import Path

import msgspec
import pytest
from omegaconf import OmegaConf

from metamod.errors import UserError
from metamod.settings.load import load_settings, resolve_settings
from metamod.settings.tree import iterate_leaves

SETTINGS_PAGE = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
DOCUMENTED_LIMITS = [
    (key, int(limit.replace(",", "")))
    for limit, keys in re.findall(r"^\| ([\d,]+) \| (`.*) \|$", SETTINGS_PAGE.partition("## Limits")[2], re.M)
    for key in re.findall(r"`([\w.]+)`", keys)
]


def test_page_lists_the_limits():
    assert {"debate.n", "debate.rounds", "eval.samples", "concurrency", "train.group"} <= dict(DOCUMENTED_LIMITS).keys()


@pytest.mark.parametrize(("key", "limit"), DOCUMENTED_LIMITS)
def test_documented_limit_is_enforced(key, limit):
    key = key if "." in key else f"debaters.{key}"
    load_settings([f"{key}={limit}"])
    with pytest.raises(UserError, match=rf"^{key}\S* exceeds its limit of {limit:,}: lower it$"):
        load_settings([f"{key}={limit + 1}"])


def test_every_integer_setting_has_a_limit():
    defaults = msgspec.to_builtins(load_settings())
    for key in [
        key for key, value in iterate_leaves(defaults) if type(value) is int and key != "seed" and "scale" not in key
    ]:
        with pytest.raises(UserError, match=key):
            resolve_settings(OmegaConf.merge(defaults, OmegaConf.from_dotlist([f"{key}={10**12}"])))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["debate.n=3000000"], "debate.n exceeds its limit of 1,000"),
        (["eval.n=[2,3000000]"], "eval.n[1] exceeds its limit of 1,000"),
        (["debaters.model=[{model:m,concurrency:3000000}]"], "concurrency exceeds its limit of 10,000"),
        (["eval.backbones=[{model:m,replicas:3000000}]"], "replicas exceeds its limit of 1,000"),
        (["judge.model={model:m,retries:3000000}"], "retries exceeds its limit of 1,000"),
        (["debate.n=1000", "debate.rounds=101"], "limit of 100,000 turns per debate"),
        (["train.batch=10000", "train.group=101"], "limit of 1,000,000 decisions per step"),
        (["debate.opening_prompt='{question:>3000000000}'"], "limit of 99,999"),
        (["debaters.timeout=inf"], "debaters.timeout exceeds its limit"),
        (["-m", "seed=range(0,3000000000)"], "1 to 1,000 jobs"),
        (["-m", "seed=range(0,100)", "debate.n=range(1,100)"], "1 to 1,000 jobs"),
        (["-m", "debate.n=2,3000000"], "debate.n=3000000: debate.n exceeds"),
    ],
)
def test_oversized_command_is_rejected_in_one_line(metamod, server, endpoint_job, overrides, message):
    (line,) = metamod("rollout", *endpoint_job, *overrides, code=1).err.splitlines()
    assert message in line
    assert not server.requests
