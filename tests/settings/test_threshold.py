import msgspec
import pytest

from metamod import Moderator
from metamod.errors import UserError
from metamod.settings.load import load_settings


@pytest.mark.parametrize("override", ["moderator.dial.budget=100", "+moderator.dial.budget=100", "preset=old"])
def test_former_setting_name_is_rejected_with_the_new_name(override, tmp_path):
    (tmp_path / "preset").mkdir()
    (tmp_path / "preset" / "old.yaml").write_text("# @package _global_\nmoderator: {dial: {budget: 100}}\n")
    with pytest.raises(UserError, match=r"moderator\.threshold\.token_budget for budget"):
        load_settings([override], str(tmp_path))


def test_former_keyword_is_rejected_with_the_new_name(tmp_path):
    with pytest.raises(UserError, match="unsure_below was renamed: pass min_confidence"):
        Moderator.load(tmp_path, unsure_below=0.5)


def test_stage_key_keeps_the_stored_field_names():
    settings = load_settings(["moderator.threshold.token_budget=100", "moderator.threshold.min_confidence=0.5"])
    key = settings.moderator.threshold.build_key()
    assert msgspec.json.encode(key, order="deterministic") == b'{"budget":100.0,"accuracy":null,"unsure_below":0.5}'
