"""Build the training dataset from the debates in `data.train`."""

from pathlib import Path

from metamod.settings import Settings
from metamod.training.dataset import build_dataset


def run_dataset(settings: Settings) -> Path:
    return build_dataset(settings).path
