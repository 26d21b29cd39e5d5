"""Values whose meaning depends on the locale, or that a spreadsheet has converted to a date."""

import re
from collections.abc import Iterable

from metamod.data.cells import format_value
from metamod.data.gold import DECIMAL_COMMA_NUMBER, NUMBER, NUMERIC_DATE
from metamod.errors import UserError

# The abbreviations that spreadsheets write in English, German, French, Spanish, Italian, Dutch and Portuguese.
_MONTH = (
    r"(?:janv?|ene|gen|fe[bv]|févr|m[aä]rs?|mrz|mrt|a[bpv]r|ma[yig]|mei|ju[nl]|juin|juil|giu|lug|aug|ago|août"
    r"|sept?|set|o[cktu]t|nov|d[eéi]c|dez)\.?"
)
_TIME = r"\d\d?:\d\d(?::\d\d)?(?: [AP]M)?"
_SHORT_DATE = re.compile(rf"\d\d?(?:-|\. ){_MONTH}(?:-\d\d(?:\d\d)?)?|{_MONTH}-\d\d|\d\d?月\d\d?日", re.IGNORECASE)
_FULL_DATE = re.compile(
    rf"(?:{NUMERIC_DATE.pattern}|\d\d?/\d\d?/\d\d)(?:[ T]{_TIME})?|\d\d?:\d\d:00(?: [AP]M)?", re.IGNORECASE
)
_ASKS_FOR_DATE = re.compile(
    r"(?:^|[.?!:\n] *)when (?:is|was|are|were|do|does|did|will)\b|\b(?:what|which) (?:day|time)\b"
    r"|\b(?:date|birthday|wann|datum|quand|cuándo|fecha)\b|hh:mm|日期|几月|何月|いつ|时候",
    re.IGNORECASE,
)
_ZERO_PADDED_DECIMAL = re.compile(r"\.\d\d0\b")


def validate_not_date(values: Iterable[str], question_text: str, among_numbers: bool) -> None:
    """Reject a date to which a spreadsheet may have converted 1/2 or 3:4, unless the question asks for a date.

    A date with its year is a plausible answer, so it is rejected only `among_numbers`.
    """
    for value in values:
        is_date = _SHORT_DATE.fullmatch(value) or (among_numbers and _FULL_DATE.fullmatch(value))
        if is_date and not _ASKS_FOR_DATE.search(question_text):
            raise UserError(
                f"{format_value(value)} is a date or time, to which spreadsheets convert 1/2 or 3:4: format the column "
                "as text and enter it again; if it is a date, write it as in 2 January, or set data.kind=text"
            )


class NumberNotation:
    """Validates that a file's numbers are in English notation, for `data.decimal_comma=null`."""

    def __init__(self, delimiter: str | None) -> None:
        # Spreadsheets delimit with semicolons in the locales that write decimal commas.
        self._has_semicolons = delimiter == ";"
        self._has_english_number = False
        self._error_message: str | None = None

    def add_gold(self, gold: str, location: str) -> None:
        if "." not in gold and "," not in gold:
            return
        is_english = NUMBER.fullmatch(gold)
        if not DECIMAL_COMMA_NUMBER.fullmatch(gold) or gold.lstrip("-+−").startswith(("0.", "$", "£")):
            self._has_english_number |= bool(is_english)
        elif not self._error_message and (self._has_semicolons or (is_english and _ZERO_PADDED_DECIMAL.search(gold))):
            self._error_message = (
                f"{location}: the gold answer {format_value(gold)} is ambiguous: set data.decimal_comma=true "
                "if 1.000 is a thousand and 1,5 is one and a half, or data.decimal_comma=false for English notation"
            )

    def validate_numbers(self) -> None:
        """Raise for the first ambiguous number, unless another, such as 2.5, can only be English."""
        if self._error_message and not self._has_english_number:
            raise UserError(self._error_message)
