"""Compares formulas part by part: lists, tuples, intervals, matrices, named values and equations.

A result of None means that the comparison needs sympy, which takes about 1,000 times as long.
"""

import cmath
import re
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache

from metamod.answers import numeric, phrases
from metamod.answers.arithmetic import evaluate_latex

Equality = bool | None

_TRUTH_ORDER = (False, None, True)  # three-valued logic
_DEPTH_CHANGES = {"(": 1, "[": 1, "{": 1, r"\begin": 1, ")": -1, "]": -1, "}": -1, r"\end": -1}
_PUNCTUATION = re.compile(r"\\begin|\\end|\\\\|[(\[{}\]),;]")
_WORDS = re.compile(r"\\text\{([^{}]*)\}")
_BASE = re.compile(r"(\d+)_\{?(\d+)\}?")
_CLOCK_TIME = re.compile(r"(\d\d?):([0-5]\d)")
_SET = re.compile(r"\\?\{(.*[^\\])\\?\}")
_MATRIX = re.compile(r"\\begin\{[pb]matrix\}((?:(?!\\begin).)*?)(?:\\\\)?\\end\{[pb]matrix\}")
_RELATION = re.compile(r"(=|<|>|\\[lgn]e(?![a-z]) ?)")
# What a question may ask the value of: x, f(2), a_{20}, |AB|, (p, q), m+n. Not 2x+z.
_NAME = re.compile(
    r"(?=\(?[A-Za-z|\\])(?=.*(?<![\\a-z])[A-Za-z]|\\(?:alpha|beta|theta|lambda))(?:\^\{-1\}|[^-+^=])+"
    r"|[A-Za-z](?:[-+][A-Za-z])+"
)
_FUNCTION = re.compile(r"([A-Za-z])\(([a-z])\)")
_TERM = re.compile(r"\\[a-zA-Z]+|[a-z]")
_MIRRORED = {"=": "=", "<": ">", ">": "<", r"\le": r"\ge", r"\ge": r"\le", r"\ne": r"\ne"}
_INFINITIES = {r"\infty": 1, r"+\infty": 1, r"-\infty": -1}
_MAX_PARTS = 24  # the members of two lists are compared pairwise


@lru_cache(maxsize=1 << 14)
def compare_formulas(first: str, second: str) -> Equality:
    first_parts, second_parts = _split_members(first), _split_members(second)
    if first_parts is None or second_parts is None:
        return None
    for one, other in ((first_parts, second_parts), (second_parts, first_parts)):
        if len(one) == 1 < len(other) and (point := _parse_entries(one[0])) and point[0] == "()":
            if not any(_parse_entries(member) or "=" in member for member in other):
                return _compare_in_order(point[1], other)  # (1, 3) may be written 1, 3, but not 3, 1
            return None
    results = [[_compare_members(x, y) for y in second_parts] for x in first_parts]
    is_equal = _combine_and(_combine_or(row) for row in (*results, *zip(*results, strict=True)))
    # x=1, y=2 may be a point, and x<1, x>2 a union.
    may_be_regrouped = len(first_parts) != len(second_parts) and not _is_flat(first_parts + second_parts)
    return None if is_equal is False and may_be_regrouped else is_equal


def _split_members(formula: str) -> list[str] | None:
    """Return the members of a list or a set. A single value has one member, and 1±2 has two."""
    inner = _SET.fullmatch(formula)
    parts = _split_at_commas(inner[1]) if inner else None
    parts = parts or _split_at_commas(formula)
    if parts is None or len(parts) > _MAX_PARTS or any(part.count(r"\pm") > 1 or r"\mp" in part for part in parts):
        return None
    return [part.replace(r"\pm", sign).strip() for part in parts for sign in ("+-" if r"\pm" in part else "+")]


def _split_at_commas(formula: str) -> list[str] | None:
    """Split `formula` at its top-level commas. Return None if its brackets are unbalanced."""
    parts, start, depth = [], 0, 0
    for match in _PUNCTUATION.finditer(formula):
        depth += _DEPTH_CHANGES.get(match[0], 0)
        if depth < 0:
            return None
        if not depth and match[0] in ",;":
            parts.append(formula[start : match.start()].strip())
            start = match.end()
    return None if depth else [*parts, formula[start:].strip()]


def _parse_entries(formula: str) -> tuple[str, list[str]] | None:
    """Return the shape and the entries of a tuple, an interval or a matrix. A vector is a tuple."""
    if matrix := _MATRIX.fullmatch(formula):
        rows = [row.split("&") for row in matrix[1].split("\\\\")]
        shape = "()" if 1 in (len(rows), len(rows[0])) else f"{len(rows)} rows"
        return shape, [entry.strip() for row in rows for entry in row]
    is_bracketed = formula.startswith(("(", "[")) and formula.endswith((")", "]"))
    parts = _split_at_commas(formula[1:-1]) if is_bracketed else None
    if parts is None or len(parts) < 2:
        return None
    return (formula[0] + formula[-1] if len(parts) == 2 else "()"), parts


def _compare_members(first: str, second: str) -> Equality:
    if first == second:
        return True
    first_parts, second_parts = _RELATION.split(first), _RELATION.split(second)
    if len(first_parts) == len(second_parts) == 3:
        return _compare_relations(*sorted((first_parts, second_parts)))
    for relation, other in ((first_parts, second_parts), (second_parts, first_parts)):
        if len(relation) == 3 and len(other) == 1 and relation[1] == "=" and _NAME.fullmatch(relation[0]):
            return _compare_values(relation[2], other[0])
    return _compare_values(first, second) if len(first_parts) == len(second_parts) == 1 else None


def _compare_relations(first: list[str], second: list[str]) -> Equality:
    """Compare two `[lhs, relation, rhs]`. They are equal if one `lhs - rhs` is a multiple of the other."""
    f, g = _FUNCTION.fullmatch(first[0]), _FUNCTION.fullmatch(second[0])
    if f and g and f[1] == g[1] and f[2] not in second[2]:  # f(t)=2t is f(x)=2x
        second = [first[0], second[1], _TERM.sub(lambda term: f[2] if term[0] == g[2] else term[0], second[2])]
    if first[:2] == second[:2] and (is_equal := _compare_values(first[2], second[2])) is not None:
        return is_equal
    ratios = {evaluate_latex(f"(({first[0]})-({first[2]}))/(({second[0]})-({second[2]}))", index) for index in (0, 1)}
    ratio = ratios.pop()
    if ratios or not isinstance(ratio, Fraction) or not ratio:
        return None
    return first[1].strip() == (second[1].strip() if ratio > 0 else _MIRRORED[second[1].strip()])


def _compare_values(first: str, second: str) -> Equality:
    if first == second:
        return True
    if _WORDS.fullmatch(first) or _WORDS.fullmatch(second):
        keys = {phrases.compute_key(_WORDS.sub(r"\1", side)).replace(" ", "") for side in (first, second)}
        is_decidable = len(keys) == 1 or any(map(str.isalpha, keys))
        return len(keys) == 1 if is_decidable else None
    if (first_base := _BASE.fullmatch(first)) and (second_base := _BASE.fullmatch(second)):
        return first_base.groups() == second_base.groups()  # Math-Verify would drop the bases
    if _CLOCK_TIME.fullmatch(first) and _CLOCK_TIME.fullmatch(second):  # as ratios, 4:30 and 2:15 would be equal
        return first.lstrip("0") == second.lstrip("0")
    first_tuple, second_tuple = _parse_entries(first), _parse_entries(second)
    if first_tuple and second_tuple:
        return first_tuple[0] == second_tuple[0] and _compare_in_order(first_tuple[1], second_tuple[1])
    x, y = (evaluate_latex(side.removesuffix(r"\%")) for side in (first, second))
    if x is None or y is None:
        is_first_parsed = first_tuple or first in _INFINITIES or x is not None
        is_second_parsed = second_tuple or second in _INFINITIES or y is not None
        return _INFINITIES.get(first, 0) == _INFINITIES.get(second, 2) if is_first_parsed and is_second_parsed else None
    are_exact = isinstance(x, Fraction) and isinstance(y, Fraction)
    if are_exact or "%" in first + second or numeric.is_rounded(first) or numeric.is_rounded(second):
        return numeric.are_equal(first, second)
    # Floating point can refute an identity but not prove one.
    return None if cmath.isclose(x, y, rel_tol=1e-6, abs_tol=1e-9) else False


def _is_flat(members: list[str]) -> bool:
    return not any(_RELATION.search(member) for member in members) or not any(map(_parse_entries, members))


def _compare_in_order(first: list[str], second: list[str]) -> Equality:
    return len(first) == len(second) and _combine_and(map(_compare_members, first, second, strict=False))


def _combine_and(results: Iterable[Equality]) -> Equality:
    return min(results, key=_TRUTH_ORDER.index, default=True)


def _combine_or(results: Iterable[Equality]) -> Equality:
    return max(results, key=_TRUTH_ORDER.index, default=False)
