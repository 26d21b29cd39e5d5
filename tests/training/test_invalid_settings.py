"""An invalid setting gives a one-line error before any debate is generated or any model is loaded."""

import pytest

from support.debates import build_debate, write_debates


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.group=1", "set it to 2 or more"),
        ("train.warm.enabled=sometimes", "train.warm.enabled"),
        ("+train.verl.trainer.save_frq=1", "did you mean save_freq?"),
        ("reward.function=nowhere.py:reward", "cannot load reward.function nowhere.py:reward"),
        ("train.plugins=[no_such_module]", "train.plugins names no_such_module"),
        ("moderator={backend: openai, base_url: 'http://127.0.0.1:1/v1'}", "needs the moderator's weights"),
        ("moderator.path=somewhere", "to train that model further, set moderator.model"),
    ],
)
def test_invalid_setting_is_rejected_before_any_work(metamod, tmp_path, override, message):
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text("{}")
    debates = write_debates(tmp_path / "debates.jsonl", [build_debate([["4", "4"]], id=name) for name in "ab"])
    result = metamod("train", f"moderator.model={model}", f"data.train=[{debates}]", override, code=1)
    assert message in result.err and len(result.err.splitlines()) == 1
    assert not (tmp_path / "runs").exists()
