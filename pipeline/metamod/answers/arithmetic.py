"""Evaluates plain LaTeX arithmetic, so that most comparisons need no sympy."""

import cmath
import math
import re
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from zlib import crc32

Value = Fraction | complex  # a Fraction is exact

_TOKEN = re.compile(r"\d+\.?\d*|\.\d+|\\[a-zA-Z]+|\S")
_MIXED_NUMBER = re.compile(r"(?<![\d.^_}])(\d+)\\frac\{(\d+)\}\{(\d+)\}")
_VARIABLE = re.compile(r"[a-zA-Z]|\\(?:alpha|beta|gamma|theta|lambda|omega)")
_CONSTANTS = {r"\pi": complex(math.pi), "i": 1j, "e": complex(math.e)}
_CLOSING_BRACKETS = {"(": ")", "{": "}", "[": "]"}
_SIGNS = {"+": 1, "-": -1}
_MULTIPLICATION = ("*", r"\cdot", r"\times")
_DIVISION = ("/", r"\div")
_MAX_BITS = 10_000
_MAX_DEPTH = 60


@lru_cache(maxsize=1 << 14)
def evaluate_latex(latex: str, sample_index: int | None = 0) -> Value | None:
    """Return the value of `latex`, or None if it is not plain arithmetic.

    `sample_index` selects a fixed, pseudo-random fraction of ten digits for each variable, at which different
    polynomials almost certainly differ. With `sample_index=None`, variables are rejected.
    """
    if sum(map(latex.count, "({[^\\")) > _MAX_DEPTH:
        return None
    evaluator = _Evaluator(_MIXED_NUMBER.sub(r"(\1+\2/\3)", latex), sample_index)
    with suppress(ArithmeticError, ValueError, IndexError):
        value = evaluator.evaluate_sum()
        if evaluator.tokens == [""] and cmath.isfinite(value * 2):
            return value
    return None


class _Evaluator:
    def __init__(self, latex: str, sample_index: int | None) -> None:
        self.tokens = ["", *reversed(_TOKEN.findall(latex))]  # a stack, with "" for the end
        self.sample_index = sample_index

    def evaluate_sum(self) -> Value:
        value = self.evaluate_product()
        while self.tokens[-1] in _SIGNS:
            value += self.evaluate_product()
        return value

    def evaluate_product(self) -> Value:
        value, is_division = self.evaluate_power(), False
        while (token := self.tokens[-1]) not in ("", "+", "-", *_CLOSING_BRACKETS.values()):
            if token in _MULTIPLICATION or token in _DIVISION:
                self.tokens.pop()
            elif is_division or token[0].isdigit():
                raise ValueError("implicit multiplication is ambiguous in 1/2x and 2 3")
            is_division = token in _DIVISION
            value = value / self.evaluate_power() if is_division else value * self.evaluate_power()
        return value

    def evaluate_power(self) -> Value:
        sign = 1
        while self.tokens[-1] in _SIGNS:
            sign *= _SIGNS[self.tokens.pop()]
        base = self.evaluate_atom()
        if self.tokens[-1] != "^":
            return sign * base
        self.tokens.pop()
        return sign * _compute_power(base, self.evaluate_power())

    def evaluate_atom(self) -> Value:
        token = self.tokens.pop()
        if token in _CLOSING_BRACKETS:
            value = self.evaluate_sum()
            if self.tokens.pop() != _CLOSING_BRACKETS[token]:
                raise ValueError("unbalanced brackets")
            return value
        if token == r"\frac":
            return self.evaluate_atom() / self.evaluate_atom()
        if token == r"\sqrt":
            degree = self.evaluate_atom() if self.tokens[-1] == "[" else Fraction(2)
            return _compute_power(self.evaluate_atom(), 1 / degree)
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        is_function = token in "fgh" and self.tokens[-1] == "("
        if self.sample_index is not None and _VARIABLE.fullmatch(token) and not is_function:
            return 1 + Fraction(crc32(token.encode()) ** (3 + self.sample_index) % 9_999_999_967, 9_999_999_967)
        return Fraction(token)


def _compute_power(base: Value, exponent: Value) -> Value:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction):
        if max(abs(base.numerator), base.denominator).bit_length() * abs(exponent) > _MAX_BITS:
            raise OverflowError
        if exponent.denominator == 1:
            return base**exponent.numerator
        if base < 0 and exponent.denominator != 2:
            raise ValueError("the root of a negative base is ambiguous: real or principal")
    return (complex(base) + 0j) ** complex(exponent)  # adding 0j clears a -0.0, which would pick the other root
