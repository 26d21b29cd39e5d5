"""Rewrites words that are part of a value as digits: "negative 5", "3万5千", "2 and a half", "3 hours 20 minutes"."""

import re
from fractions import Fraction

from metamod.answers import latex, modifiers, numerals, units
from metamod.answers.lexicon import CJK, LANGUAGES, LETTER, build_alternation, collect_terms, index_terms, match_term

SCALES = {term: Fraction(factor) for term, factor in index_terms(language.scales for language in LANGUAGES).items()}

_SIGN_TERMS = collect_terms("negative_before")
_SIGN = re.compile(
    rf"{build_alternation(_SIGN_TERMS)}\s*(\$|\\\()?(?=\.?\d|\\[a-z$]|[(√π€£]|sqrt|pi\b|{numerals.ENGLISH_WORD})", re.I
)
_NEGATIVE_AFTER = re.compile(rf" ?{build_alternation(collect_terms('negative_after'))}", re.I)
_HALF = re.compile(rf" ?{build_alternation(collect_terms('half'))}(?![径徑])", re.I)
_CONJUNCTION = re.compile(rf"\.?,? ?(?:{build_alternation(collect_terms('conjunctions'))} ?)?", re.I)
_SCALE = build_alternation(SCALES)
_REQUESTED_SCALE = re.compile(rf"{build_alternation(collect_terms('how_many'))} ?({_SCALE})", re.I)
_TERMS = frozenset([*SCALES, *units.SIZES, *units.COUNTERS])  # the longest match counts: 千米 is a unit, not 1,000 米
_NEXT_WORD = re.compile(rf"[\d}}] ?([{LETTER}]+|'|[^\x00-\x7f])")
_FIRST_WORDS = _TERMS | {term.split()[0] for field in ("half", "negative_after") for term in collect_terms(field)}
_CJK_CHARACTER = re.compile(f"[{CJK}]")
_MAX_TERM_COUNT = 12


def fold_number_words(text: str) -> str:
    """Return `text` with signs, scales, halves and compound units folded into their numbers."""
    plain = latex.unwrap_text(text)
    lowered = plain.lower()
    folded = _SIGN.sub(_replace_sign, plain) if any(map(lowered.__contains__, _SIGN_TERMS)) else plain
    if any(word in _FIRST_WORDS or not word.isascii() for word in _NEXT_WORD.findall(lowered)):
        folded = _fold_suffixes(folded)
    return text if folded == plain else folded


def remove_requested_scale(reply: str, question: str) -> str:
    """Return `reply` without the scale word that `question` asks for: to "how many dozen", "7 dozen" means 7."""
    requested = _REQUESTED_SCALE.search(question)
    if requested is None or match_term(question, requested.start(1), _TERMS) not in SCALES:
        return reply
    return _remove_scale(reply, SCALES[requested[1].lower()])


def fold_conclusion(sentence: str) -> str:
    """Apply `fold_number_words`, except that "7 dozen" is 7: a solution ends in dozens if the question requests it."""
    return fold_number_words(_remove_scale(sentence, Fraction(12)) if "dozen" in sentence else sentence)


def _remove_scale(text: str, factor: Fraction) -> str:
    terms = [term for term, scale in SCALES.items() if scale == factor]
    return re.sub(rf"(?<=\d)(\s*\\text\{{)? ?{build_alternation(terms)}", r"\1", text, flags=re.I)


def _replace_sign(sign: re.Match[str]) -> str:
    if modifiers.ends_with_modifier(sign.string[: sign.end()][-40:]):  # "au moins 5", "plus or minus 5"
        return sign[0]
    return f"{sign[1] or ''}-"


def _fold_suffixes(text: str) -> str:
    parts, position = [], 0
    for number in numerals.NUMBER.finditer(text):
        value = _parse_value(number)
        if number.start() < position or value is None:
            continue
        total, unit, end = _parse_amount(text, number, abs(value))
        is_changed = total != abs(value) or (number["scale"] or "").startswith(" ")
        if is_changed and (digits := numerals.format_number(-total if value < 0 else total)):
            parts += [text[position : number.start()], number["currency"] or "", digits, unit]
            position = end
    return "".join(parts) + text[position:]


def _parse_amount(text: str, number: re.Match[str], value: Fraction) -> tuple[Fraction, str, int]:
    """Return the value of the amount that begins with `number`, the text of its unit, and its end offset."""
    end = number.end()
    if half := _HALF.match(text, end):
        value, end = value + Fraction(1, 2), half.end()
    value, end = _parse_scales(text, value, end, bool(number["scale"]))
    term, term_end = _match_next_term(text, end)
    unit = ""
    if term in units.SIZES:
        unit, end = text[end:term_end], term_end
        if half := _HALF.match(text, end):
            value, end = value + Fraction(1, 2), half.end()
    if sizes := units.SIZES.get(term if unit else number["currency"] or ""):
        value, end = _parse_smaller_units(text, value, end, sizes)
    if negative := _NEGATIVE_AFTER.match(text, end + 1 if text.startswith(("C", "F"), end) else end):
        value, end = -value, negative.end()
    return value, unit, end


def _parse_scales(text: str, value: Fraction, end: int, is_scaled: bool) -> tuple[Fraction, int]:
    """Return the scaled value and its end offset. A scale covers smaller summands: 2千3百万 is 2,300 × 10,000."""
    summands = [value]
    for _ in range(_MAX_TERM_COUNT):
        term, term_end = _match_next_term(text, end)
        if term in SCALES:
            operand = summands.pop()
            while summands and summands[-1] < SCALES[term]:
                operand += summands.pop()
            summands.append(operand * SCALES[term])
            end, is_scaled = term_end, True
            continue
        number = numerals.NUMBER.match(text, _skip_space(text, end)) if is_scaled else None
        if number is None or not (summand := _parse_value(number)) or not 0 < summand < summands[-1]:
            break
        has_scale = number["scale"] or _match_next_term(text, number.end())[0] in SCALES
        # "2 million 3 years ago" ends after "million", and 3万5 may be 35,000.
        is_remainder = (summand >= 10 and _CJK_CHARACTER.match(text, end - 1)) or number.end() == len(text) > end + 2
        if not (has_scale or is_remainder):
            break
        summands.append(summand)
        end, is_scaled = number.end(), bool(number["scale"])
    return sum(summands, Fraction()), end


def _parse_smaller_units(text: str, value: Fraction, end: int, sizes: units.Sizes) -> tuple[Fraction, int]:
    limit = Fraction(1)
    while (gap := _CONJUNCTION.match(text, end)) and (number := numerals.NUMBER.match(text[gap.end() :][:40])):
        term, term_end = _match_next_term(text, gap.end() + number.end())
        ratio = units.compute_ratio(units.SIZES.get(term, {}), sizes)
        count = _parse_value(number)
        if ratio is None or count is None or not (ratio < limit and 0 <= count * ratio < limit):
            break
        if "," in gap[0] and len(term) == 1 and term.isascii():  # the variables of (2m, 3s)
            break
        value, end, limit = value + count * ratio, term_end, ratio
    return value, end


def _match_next_term(text: str, start: int) -> tuple[str, int]:
    """Return the scale, unit or counter after an optional space at `start` ("" if none), and its end offset."""
    start = _skip_space(text, start)
    term = match_term(text, start, _TERMS) or ""
    return term, start + len(term)


def _skip_space(text: str, offset: int) -> int:
    return offset + 1 if text.startswith(" ", offset) else offset


def _parse_value(number: re.Match[str]) -> Fraction | None:
    digits = None if number["percent"] else numerals.canonicalize_number(number)
    return Fraction(digits) if digits else None
