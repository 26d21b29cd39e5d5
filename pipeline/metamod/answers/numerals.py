"""Parses one number, in digits or in words. The canonical form is a decimal, or p/q where none is exact."""

import re
from decimal import Context, Decimal
from fractions import Fraction

from metamod.answers.lexicon import LANGUAGES
from metamod.answers.prose import AMBIGUOUS

_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SUFFIXES = _SCALES | {"k": 10**3, "m": 10**6, "b": 10**9, "bn": 10**9}  # 5k and $1.5M, but 1.5M may be a molarity
_BELOW_TWENTY = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = dict(zip(f"{_BELOW_TWENTY} {_TENS}".split(), [*range(20), *range(20, 100, 10)], strict=True))
ENGLISH_WORD = rf"(?:{'|'.join(_WORDS | _SCALES)})\b"
_NUMBER_WORDS = re.compile(
    rf"(-?)({ENGLISH_WORD}(?:(?: and |[ -]){ENGLISH_WORD})*+)(?![ -]?(?:of\b|half|third|quarter|\w+ths?\b))", re.I
)
_FOREIGN_WORDS = {word: str(value) for language in LANGUAGES for value, word in enumerate(language.numerals)}

NUMBER = re.compile(
    rf"""(?=[-−–－$€£¥₹\\.\d])(?<![A-Za-z\d_^.])(?<!\^\{{)
    (?P<sign>(?<![)}}%])[-−–－])?(?:\\?(?P<currency>[$€£¥₹])\ ?(?P<sign_after>[-−])?)?
    (?: (?:(?P<latex_integer>\d{{1,9}})\ ?)??\\[dt]?frac
        \{{(?P<latex_top>-?\d{{1,99}})\}}\{{(?P<latex_bottom>\d{{1,99}})\}}
      | (?:(?P<integer>\d{{1,9}})\ )?(?P<top>\d{{1,99}})/(?P<bottom>\d{{1,99}})(?![.,]?\d)
      | (?P<grouped>[1-9]\d{{0,2}}(?:(?:,\d\d){{0,9}}(?:(?:,|\{{,\}}|,\\!\ ?|\\,|[\u00a0\u2009\u202f])\d{{3}}){{1,33}}
                                 |(?:\ \d{{3}}){{1,33}}(?!-))(?!\d)(?:\.\d{{1,99}})?)
      | (?<!\d,)(?P<comma>\d{{1,99}},\d{{1,99}})(?![.,]?\d)
      | (?P<plain>\d{{1,300}}(?:\.\d{{1,300}})?|\.\d{{1,300}})(?!\d) )
    (?:(?:[eE]|\ ?(?:[x×*]|\\times|\\cdot)\ ?10\^\{{?)(?P<exponent>[-+]?\d{{1,2}})(?!\d)\}}?)?
    (?:(?P<scale>\ (?i:{"|".join(_SCALES)})|k(?!\$)|bn|(?(currency)[KMBm]|(?!)))\b)?
    (?P<percent>\$?\ ?(?:\\?%|per\ ?cent|pct))?""",
    re.X | re.A,
)
_EXACT = Context(prec=1000)


def format_number(value: Fraction) -> str | None:
    if max(abs(value.numerator), value.denominator) >= 10**99:
        return None
    if value.denominator == 1:
        return str(value.numerator)
    if 10**99 % value.denominator:
        return str(value)
    return f"{_EXACT.divide(Decimal(value.numerator), value.denominator):f}"


def canonicalize_number(number: re.Match[str]) -> str | None:
    if number[0].isdigit() and number["plain"]:
        return number[0].lstrip("0") or "0"
    if numerator := number["latex_top"] or number["top"]:
        denominator = int(number["latex_bottom"] or number["bottom"])
        if not denominator:
            return None
        value = int(number["latex_integer"] or number["integer"] or 0) + Fraction(int(numerator), denominator)
    elif number["comma"]:
        value = Fraction(number["comma"].replace(",", "."))
    else:
        value = Fraction(number["plain"] or re.sub(r"[^\d.]", "", number["grouped"]))
    value *= Fraction(10) ** int(number["exponent"] or 0) * _SUFFIXES.get((number["scale"] or "").strip().lower(), 1)
    digits = format_number(-value if number["sign"] or number["sign_after"] else value)
    return f"{digits}%" if digits and number["percent"] else digits


def parse_foreign_numeral(text: str) -> str | None:
    return _FOREIGN_WORDS.get(text.rstrip(". ").lower())


def convert_leading_numeral(text: str) -> str | None:
    """Return `text` with its leading number words as digits, None without any, or `AMBIGUOUS` for two numbers."""
    match = _NUMBER_WORDS.match(text)
    if match is None:
        return None
    if re.search(r"\bor\b", text):
        return AMBIGUOUS
    total = group = 0
    for word in re.findall(r"[a-z]+", match[2].lower())[:24]:
        if word == "hundred":
            group = max(group, 1) * 100
        elif word in _SCALES:
            total, group = total + max(group, 1) * _SCALES[word], 0
        elif word in _WORDS:
            if group % (10 if _WORDS[word] < 10 else 100) or 0 < group % 100 < 20:
                return AMBIGUOUS  # "two three"
            group += _WORDS[word]
    return f"{match[1]}{total + group}{text[match.end() :]}"
