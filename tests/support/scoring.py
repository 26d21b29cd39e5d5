"""A calibrated moderator whose scores a test can compute manually, and which needs no worker."""

import math
import re
from statistics import mode

from metamod.models.base import ReplyScores
from metamod.models.tokenizer import estimate_tokens
from metamod.moderator.calibration import Calibration, OperatingPoint
from metamod.runtime.executor import map_with_models
from support.moderators import save_metadata

_SLOPE = 3 * (math.log(9) - math.log(1.5))  # 0.9 for an answer that all give, and 0.6 for one that two of three do
CALIBRATION = Calibration(
    logistic_weights=(math.log(9) - _SLOPE, 0, _SLOPE, 0, 0, 0),
    weights=(0, 1, 0, 0),
    threshold=0,
    base_rate=0.7,
    curve=(OperatingPoint(-1, 0.5, 100, 1), OperatingPoint(0, 0.7, 150, 1.5), OperatingPoint(1, 0.9, 200, 2)),
    debate_count=10,
)


class ScriptedScoringModel:
    """Prefers the latest vote, and prefers to stop if it is unanimous."""

    name = generate = close = "unused"

    def __init__(self):
        self.prompts = []

    async def score_replies(self, prompt, replies):
        self.prompts.append(prompt)
        answers = re.findall(r"Answers in round \d+: (.*)", prompt)[-1].split(" | ")
        continue_log_prob = -3 if len(set(answers)) == 1 else -1
        preferred_span = f"<answer>{mode(answers)}</answer>"
        return ReplyScores(
            [continue_log_prob if reply == "CONTINUE" else -2 if preferred_span in reply else -99 for reply in replies],
            8,
            2,
        )


def install_scoring_moderator(monkeypatch, directory):
    """Make `directory` such a moderator, and return it with the list of the prompts that it receives."""
    model = ScriptedScoringModel()

    def map_with_scripted_model(*arguments, **options):
        return map_with_models(*arguments, **options | {"models": [model]})

    (save_metadata(directory, calibration=CALIBRATION) / "config.json").write_text("{}")
    monkeypatch.setattr("metamod.evaluation.decision_cache.map_with_models", map_with_scripted_model)
    monkeypatch.setattr("metamod.moderator.loading.TokenCounter", lambda spec: estimate_tokens)
    return directory, model.prompts
