"""Scripted panels of judges, and readers for the results."""

import json
import re
from collections import Counter, defaultdict

from support.jsonl import read_jsonl

JUDGES = ("ann", "bob", "cy")


def format_judgement(verdict, reason="", confidence=0.8):
    return f"{reason} <confidence>{confidence}</confidence> <answer>{verdict}</answer>"


class ScriptedPanel:
    """A server's `reply`. `verdicts[text]` has a string for each round, with a verdict for each judge; - is none.

    The text is found in the prompt, and the model `chief` always gives `final`.
    """

    def __init__(self, verdicts, final="1"):
        self.verdicts, self.final = verdicts, final
        self.calls = defaultdict(list)  # for each text: (judge, prompt)

    def __call__(self, body):
        judge, prompt = body["model"], body["messages"][0]["content"]
        text = re.search(r"<text>\n(.*)\n</text>", prompt)[1]
        t = Counter(name for name, _ in self.calls[text])[judge]
        self.calls[text].append((judge, prompt))
        if judge == "chief" or "final judge" in prompt:
            return format_judgement(self.final, "The chief's reason.", 0.6) if self.final else "I cannot say."
        verdict = self.verdicts[text][min(t, len(self.verdicts[text]) - 1)][JUDGES.index(judge)]
        return (
            f"{judge} is unsure in round {t}."
            if verdict == "-"
            else format_judgement(verdict, f"{judge}'s reason {t}.")
        )


def build_panel_overrides(server, rounds=4, final="chief"):
    overrides = [*server.overrides(model=f"[{','.join(JUDGES)}]"), f"debate.rounds={rounds}"]
    return overrides + ([f"judge.model={final}"] if final else [])


def read_verdicts(stage_directory):
    return {line["id"]: line for line in read_jsonl(stage_directory / "verdicts.jsonl")}


def read_result_rows(stage_directory, key="policy"):
    return {row[key]: row for row in json.loads((stage_directory / "results.json").read_bytes())["rows"]}
