r"""Words that are part of a mathematical answer although they look like a unit: `4:30\text{ p.m.}`, "5 km north"."""

import re

from metamod.answers import units

# The other groups have words that prose uses in other senses ("5 left"), so only a gold answer's unit checks them.
_GROUPS = ("time of day", "era", "compass", "rotation")
_TERMS = [term for term, (group, _) in units.QUALIFIERS.items() if group in _GROUPS]
_VALUES = dict.fromkeys(units.QUALIFIERS[term][1] for term in _TERMS)
_SUFFIX = re.compile(rf"\\text\{{ ({'|'.join(map(re.escape, _VALUES))})\}}$")
_TIME = re.compile(r"(\d\d?(?::\d\d)?)([ap])\.?m", re.I)  # normalisation keeps this spelling: 4:30PM


def append_qualifier(formula: str, source: str) -> str:
    """Return `formula` followed by the qualifier in `source`, which normalisation removed along with the unit."""
    lowered = source.lower().replace(".", "")
    if not any(map(lowered.__contains__, _TERMS)) or "\\text" in formula:
        return formula
    for group, value in units.parse_unit(units.find_unit(source)).qualifiers.items():
        if group in _GROUPS:
            return rf"{formula}\text{{ {value}}}"
    return formula


def remove_qualifiers(first: str, second: str) -> list[str] | None:
    """Return both formulas without qualifiers, or None if they have different ones."""
    (first_value, first_qualifier), (second_value, second_qualifier) = map(_split_qualifier, (first, second))
    if first_qualifier and second_qualifier:
        return [first_value, second_value] if first_qualifier == second_qualifier else None
    if ":" in first:
        return [first_value, second_value]
    return [_SUFFIX.sub("", first), _SUFFIX.sub("", second)]  # against a number, 3am is a product


def _split_qualifier(formula: str) -> tuple[str, str | None]:
    if time := _TIME.fullmatch(formula):
        return time[1], f"{time[2].lower()}.m."
    suffix = _SUFFIX.search(formula)
    return (formula[: suffix.start()], suffix[1]) if suffix else (formula, None)
