"""Verdict's side of judge_speed.py: three judges and a vote, with its rate limiter off and its cheapest extractor."""

import json
import sys
from pathlib import Path

from verdict import Layer, Pipeline
from verdict.common.judge import JudgeUnit
from verdict.extractor import RegexExtractor
from verdict.model import vLLMModel
from verdict.scale import DiscreteScale
from verdict.schema import Schema
from verdict.transform import MaxPoolUnit
from verdict.util import ratelimit

url, prompts = sys.argv[1:]
ratelimit.disable()
judge = (
    JudgeUnit(DiscreteScale((1, 5)))
    .prompt("{source.text}")
    .extract(RegexExtractor({"score": r"(?<=<answer>)\d"}))
    .via(vLLMModel("judge", api_base=url, api_key="none"))
)
items = [Schema.of(text=text) for text in json.loads(Path(prompts).read_text())]
table, (verdicts,) = (Pipeline() >> Layer(judge, 3) >> MaxPoolUnit("score")).run_from_list(items, max_workers=64)
assert [int(verdict) for verdict in table[verdicts]] == [4] * len(items)
