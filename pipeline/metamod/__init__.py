"""Record debates between language models, train a moderator on them, and measure it.

Each name is imported on first use, since every command and worker imports this package.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Decision", "ModelError", "Moderator", "State", "UserError", "extract_answer", "grade"]

if TYPE_CHECKING:
    from metamod.answers import extract_answer, grade
    from metamod.api import Moderator
    from metamod.errors import UserError
    from metamod.models.base import ModelError
    from metamod.records import Decision, State
else:
    _MODULES_BY_NAME = {
        "Decision": "records",
        "ModelError": "models.base",
        "Moderator": "api",
        "State": "records",
        "UserError": "errors",
        "extract_answer": "answers",
        "grade": "answers",
    }

    def __getattr__(name):
        if name not in _MODULES_BY_NAME:
            raise AttributeError(f"module 'metamod' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"metamod.{_MODULES_BY_NAME[name]}"), name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
