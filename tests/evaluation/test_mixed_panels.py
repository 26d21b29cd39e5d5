"""The baselines and the name of a panel whose members differ."""

import json

import pytest
from msgspec.structs import replace

from metamod.evaluation.transfer import has_seen_backbone
from metamod.moderator.metadata import ModeratorMetadata
from metamod.moderator.registry import PolicySet
from metamod.records import format_backbone
from metamod.settings.load import load_settings
from support.debates import build_debate, write_debates
from support.moderators import save_metadata
from support.panels import read_result_rows

PANEL = ("small", "medium", "large")
DEBATES = [
    build_debate([list(answers)], id=f"q{index}", debaters=PANEL)
    for index, answers in enumerate(("444", "554", "554", "555"))
]


@pytest.fixture
def run_eval(metamod, tmp_path):
    def run_command(debates, policies, code=0):
        path = write_debates(tmp_path / "debates.jsonl", debates)
        return metamod("eval", f"data.test={path}", f"eval.policies=[{policies}]", code=code)

    return run_command


def test_best_member_is_the_best_baseline(run_eval):
    result = run_eval(DEBATES, "fixed")
    rows = read_result_rows(result.directory)
    members = {name: (row["member"], row["accuracy"], row["tokens"]) for name, row in rows.items() if "member" in row}
    assert members == {"alone1": ("small", 0.25, 30), "alone2": ("medium", 0.25, 30), "alone3": ("large", 0.75, 30)}
    assert (rows["alone3"]["verdict"], rows["vote"]["difference"]) == ("best baseline", -0.5)
    assert {(row["backbone"], row["all_wrong"]) for row in rows.values()} == {("small+medium+large", 0.25)}
    assert "The best member is alone3 (large), at 75.0%." in result.err
    assert "All members are wrong in the opening round of 25.0% of debates." in result.err


@pytest.mark.parametrize(("debaters", "expected_count"), [(PANEL, 3), (("small",) * 3, 0)])
def test_default_policies_have_the_members_only_where_they_differ(debaters, expected_count):
    specs = PolicySet(load_settings().eval.policies, seed=0).expand_specs(2, debaters)
    assert sum(spec.is_member for spec in specs) == expected_count


def test_alone_can_be_named_for_any_panel_or_one_member(run_eval):
    same_model_debates = [replace(debate, debaters=("small",) * 3) for debate in DEBATES]
    assert list(read_result_rows(run_eval(same_model_debates, "alone").directory)) == ["alone1", "alone2", "alone3"]
    assert list(read_result_rows(run_eval(DEBATES, "vote,alone3").directory)) == ["vote", "alone3"]
    assert "alone4 needs more debaters than the 3 of small+medium+large" in run_eval(DEBATES, "alone4", code=1).err


def test_members_in_different_orders_are_pooled_by_model(run_eval):
    reversed_debates = [
        replace(debate, id=f"{debate.id}r", debaters=PANEL[::-1], rounds=[debate.rounds[0][::-1]]) for debate in DEBATES
    ]
    results = json.loads((run_eval(DEBATES + reversed_debates, "alone").directory / "results.json").read_bytes())
    assert [cell["backbone"] for cell in results["cells"]] == ["large+medium+small", "small+medium+large"]
    accuracies = {row["member"]: row["accuracy"] for row in results["overall"]}
    assert accuracies == {"large": 0.75, "medium": 0.25, "small": 0.25}


@pytest.mark.parametrize(
    ("debaters", "expected"), [("", ""), ("aaa", "a"), ("ba", "b+a"), ("babab", "b+a"), ("aab", "a+a+b")]
)
def test_backbone_lists_its_models_in_order(debaters, expected):
    assert format_backbone(tuple(debaters)) == expected


@pytest.mark.parametrize(("backbone", "expected"), [("b+a", True), ("b+b+a", True), ("b", None), ("b+c", False)])
def test_stored_sorted_backbone_is_recognised(tmp_path, backbone, expected):
    metadata = replace(ModeratorMetadata.load(save_metadata(tmp_path / "moderator")), backbones=("a+b",))
    assert has_seen_backbone([metadata], backbone) is expected
