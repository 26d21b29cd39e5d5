"""Moderators whose decisions a loopback server gives."""

import re

from metamod.moderator.metadata import ModeratorMetadata
from metamod.moderator.prompt import PromptTemplates


def save_metadata(directory, trained_on=(), **fields):
    directory.mkdir(parents=True, exist_ok=True)
    defaults = {"base": "base", "view": "history", "max_prompt_tokens": 2000, "rounds": 3}
    training_fields = {
        "tasks": ("toy",),
        "backbones": ("scripted",),
        "fingerprints": tuple(question.fingerprint for question in trained_on),
    }
    ModeratorMetadata(templates=PromptTemplates(), **defaults | training_fields | fields).save(directory)
    return directory


def is_final_round(body):
    return PromptTemplates().conclude in body["messages"][0]["content"]


def stop_on_agreement(body):
    """Stop once the debaters agree, and give the lowest of the latest answers."""
    answers = re.findall(r"Answers in round \d+: (.*)", body["messages"][0]["content"])[-1].split(" | ")
    if is_final_round(body):
        return f"<answer>{min(answers)}</answer>"
    return f"STOP <answer>{answers[0]}</answer>" if len(set(answers)) == 1 else "CONTINUE"
