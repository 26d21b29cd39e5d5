"""Reads `cost.price_file`. It uses YAML's nodes, which keep line numbers, duplicate keys and the text of each name."""

from pathlib import Path

import msgspec
import yaml

from metamod.errors import UserError
from metamod.settings.cost import Price
from metamod.utils.text import truncate_middle

_MAX_BYTES = 1 << 20
_MAX_QUOTED_LENGTH = 100
_FORMAT_HINT = "write one line per model, MODEL: {input: 0.15, output: 0.6}, in dollars per million tokens"


class _NodeError(Exception):
    def __init__(self, node: yaml.Node, problem: str) -> None:
        super().__init__(f"line {node.start_mark.line + 1}: {problem}")


def read_prices(file_name: str) -> dict[str, Price]:
    """Return the prices by model name, or raise `UserError`."""
    try:
        with Path(file_name).expanduser().open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read cost.price_file={file_name} ({error.strerror}): check the path") from None
    if len(content) > _MAX_BYTES:
        raise UserError(f"{file_name} exceeds the limit of {_MAX_BYTES >> 20} MiB: remove the unused models")
    try:
        root = yaml.compose(content, yaml.BaseLoader)
        if not isinstance(root, yaml.MappingNode) or not root.value:
            raise UserError(f"{file_name} has no prices: {_FORMAT_HINT}")
        return {model: _parse_price(model, node) for model, node in _parse_mapping(root).items()}
    except _NodeError as error:
        raise UserError(f"{file_name}, {error}") from None
    except yaml.MarkedYAMLError as error:
        location = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{file_name}{location}: invalid YAML ({error.problem}): {_FORMAT_HINT}") from None
    except yaml.YAMLError, RecursionError:
        raise UserError(f"{file_name} is not YAML text in UTF-8: {_FORMAT_HINT}") from None


def _parse_mapping(node: yaml.MappingNode) -> dict[str, yaml.Node]:
    entries: dict[str, yaml.Node] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _NodeError(key, f"the key is not a name: {_FORMAT_HINT}")
        if (name := key.value.strip()) in entries:
            raise _NodeError(key, f"{_quote_text(name)} is listed twice: remove one")
        entries[name] = value
    return entries


def _parse_price(model: str, node: yaml.Node) -> Price:
    fields = _parse_mapping(node) if isinstance(node, yaml.MappingNode) else {}
    if sorted(map(str.lower, fields)) != ["input", "output"]:
        keys = f"has the keys {_quote_text(', '.join(fields))}" if fields else "has no input and output"
        raise _NodeError(node, f"{_quote_text(model)} {keys}: {_FORMAT_HINT}")
    texts = {name.lower(): value.value if isinstance(value, yaml.ScalarNode) else "" for name, value in fields.items()}
    try:
        return msgspec.convert({name: float(text.strip().strip("$")) for name, text in texts.items()}, Price)
    except ValueError, msgspec.ValidationError:
        values = " and ".join(f"{name} {_quote_text(text)}" for name, text in texts.items())
        hint = "write each as a number from 0 to 1e9 with a decimal point, in dollars per million tokens"
        raise _NodeError(node, f"{_quote_text(model)} has {values}: {hint}") from None


def _quote_text(text: str) -> str:
    return repr(truncate_middle(text, _MAX_QUOTED_LENGTH))
