"""Escaping, truncation and formatting of text."""

import re
from decimal import Decimal

_ELLIPSIS = " […] "
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """Escape the characters that control a terminal or the direction of text."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def truncate_middle(text: str, limit: int) -> str:
    """Keep `limit` characters: a third from the start, and the rest from the end, where the conclusion is."""
    if len(text) <= limit + len(_ELLIPSIS):
        return text
    head_length = limit // 3
    return (text[:head_length] + _ELLIPSIS + text[len(text) - (limit - head_length) :]).strip()


def format_dollars(amount: float) -> str:
    """Show cents, or three significant digits of an amount below one dollar."""
    return f"${Decimal(f'{amount:.2e}'):f}" if 0 < amount < 1 else f"${amount:,.2f}"


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
