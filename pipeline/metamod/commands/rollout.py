"""`metamod rollout`: record a debate on every selected question that does not have one yet."""

from pathlib import Path

from metamod.errors import UserError
from metamod.records import QuestionSet, Split
from metamod.rollout import open_sources, record_debates
from metamod.settings import Settings


def run_rollout(settings: Settings) -> Path:
    splits: tuple[Split, ...] = ("train", "test")
    sources = [(split, source) for split in splits for source in open_sources(settings, split)]
    questions = [(split, source) for split, source in sources if isinstance(source, QuestionSet)]
    if not questions:
        cause = "every source holds recorded debates, which need no rollout" if sources else "there are no questions"
        raise UserError(
            f"{cause}: set data.train or data.test to a benchmark or a file of questions, or use preset=demo"
        )
    return record_debates(settings, questions)[0]
