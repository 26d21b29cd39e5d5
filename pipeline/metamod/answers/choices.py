"""Parses multiple-choice answers, by letter or by option text. The canonical form is the capital letter."""

import re
from collections.abc import Iterator
from functools import lru_cache

from metamod.answers.cues import is_quoted
from metamod.answers.markup import lower_ascii
from metamod.answers.options import Options
from metamod.answers.prose import AMBIGUOUS, get_first_sentence, split_sentences

_NOUN = r"(?i:option|choice|letter|answer|response|assistant)"
_BARE_LETTER = re.compile(rf"[\W_]*+(?:text\w*\{{|math\w+\{{)?(?:{_NOUN}\b)?[\W_]*+([A-Za-z])[\s.:*_$)\]}}\"'”`\\]*+")
# Bare A and I are also words, and a lower-case letter counts only where it is delimited.
_PREFIX_LETTER = re.compile(
    rf"""(?:(?:[Tt]he\ )?{_NOUN}\ )?(?:[\s*$"'{{]|\\[(\[]|\\(?:text|math)\w*\{{)*+
    (?: [(\[]++\ ?\**+([A-Za-z])(?=\**\ ?[)\],/:+&]|\ (?:and|or)\b|\.\ )
      | ([a-z])(?=\)|\.?\s*$)
      | ([AI])(?![\w'’+]|-[a-z]|\ (?!(?:because|since|as|is|was|and|or|seems|but|with|which|for)\b)[a-z\d])
      | ([B-HJ-Z])(?![\w'’+]|-\w\w|\.[A-Za-z]|\ ?=) )""",
    re.X,
)
_CAPITAL = re.compile(r"[A-Z](?<!\w\w)\b")
_MARKED_LETTER = re.compile(
    r"\((?<![\w)]\()([A-Za-z])\)|\b(?<![(/°+-])([A-Z])\)|\[([A-Z])\]|\*\*([A-Z])[.:*]"
    r"|\b(?:[Oo]ptions?|[Cc]hoices?|choose|select|pick|go with) ([A-Z])\b|^[\s*-]*([A-Z])(?:[.:] |\.?$)"
    r"|\b([A-Z]) is (?:the )?(?:correct|right|best|better|answer|most)"
    r"|\b(?:is|be|[Ss]o|think|say|[Tt]hus|[Hh]ence),? ([A-Z])\W*$"
)
_NEXT_LETTER = re.compile(
    r"[)\]*$}.]*+\s*+(?:(?:[,;/&|+>(-]|(?i:and|or|maybe|possibly|perhaps)\b)\s*+)*+(?:[Oo]ption |Response )?[(\[*]*+"
    r"([A-Za-z])(?=[)\]*,;/]|\.?$| (?:and|or|[A-Z]|depending|also|too)\b)"
)
_ALTERNATIVE = re.compile(r"\b(?:or|maybe|possibly|perhaps)\b(?: ([A-Z])\b(?! [a-z]))?|[/&]|^\W*(?:,|and\b)")
_FINAL_LETTER = re.compile(r"(?:[.!] +\**\(([A-Z])\)|\n[ *]*\(?([A-Z])\)?)[.*]*$")
_LIST_ITEM = re.compile(r"[\s*•-]*+(?:\d\. )?\**(?:Option )?\(?([A-Za-z])[).:]")
_NEGATIVE_WORDS = r"incorrect|wrong|unlikely|eliminated?|ruled? out|worse"
_REJECTION = re.compile(rf"\b(?:{_NEGATIVE_WORDS}|not|false|less (?:likely|accurate|appropriate)|neither|cannot)\b|n't")
_CONCLUSION = re.compile(
    r"\b(?:therefore|thus|hence|so|conclu\w+|correct|best|better|most|closest|answer|choose|select|pick|prefer|agree"
    r"|believe|go with|wins)\b"
)
_ASSERTION = re.compile(rf"(?!.*(?:{_NEGATIVE_WORDS})).*?(?:\b(?:is|are|be|as|remains)|\w:) \**\(?[a-z]\)")
_COMPARISON = r"\bthan\b|, not\b|\binstead of|\bcompared (?:to|with)|\bover (?=[(R])|\bunlike\b"
_DISMISSAL = r"(?:[Oo]ption )?\(?[A-Z]\)? is (?:not correct|incorrect|wrong)\b"
_SUBCLAUSE = re.compile(rf"(?:{_COMPARISON}).*|, (?:as|since|because)\b[^,]*|^(?:While|Although) [^,]*,|^{_DISMISSAL},")
_DISMISSAL_PREFIX = re.compile(_DISMISSAL)
_CLAUSE_END = re.compile(rf"{_COMPARISON}|\b(?:as|since|because|while|whereas|although|though|which|with|not)\b|; ")
_DISMISSAL_SUFFIX = re.compile(rf"[)*]* (?:is|are|would be) (?:not|{_NEGATIVE_WORDS})")
_NO_SINGLE_OPTION = re.compile(r"\(?(?:(?:none|neither|all|a combination) of|not among|both|either)\b", re.I)


class ChoiceParser(Options):
    def parse_exact(self, text: str) -> str | None:
        """Prefer a letter to an option whose text is that letter, so that a canonical answer parses to itself."""
        if text in self.letters:
            return text
        for letter, option in self.texts.items():
            if option == text:
                return letter
        bare = _BARE_LETTER.fullmatch(text)
        return bare[1].upper() if bare and bare[1].upper() in self.letters else self.match_similar_text(text)

    def parse_final_letter(self, text: str) -> str | None:
        """Return a letter that stands alone after the last sentence. It is as explicit as a cue."""
        match = _FINAL_LETTER.search(text, max(len(text) - 12, 0))
        if match is None or (letter := _get_letter(match)) not in self.letters:
            return None
        previous_line = text[: match.start()].rstrip().rpartition("\n")[2]
        return None if _BARE_LETTER.fullmatch(previous_line) or previous_line.endswith((" or", " and")) else letter

    def parse_prefix(self, text: str) -> str | None:
        line, _, next_lines = text.partition("\n")
        match = _PREFIX_LETTER.match(line)
        if match is None or (letter := _get_letter(match)) not in self.letters:
            return self._parse_text_prefix(get_first_sentence(line)) if self.texts else None
        rest = line[match.end() :]
        if len(rest) > 1:
            prefix = self.match_prefix(line) if line[0] == letter and rest[0] != ")" else None
            if prefix and len(self.normalized_texts[prefix[0]]) > 3:
                return self._parse_text_prefix(line)  # "E. coli", "B cells"
            option_text = self.texts.get(letter, "")
            if self._has_alternative(rest.replace(option_text, "", 1) if len(option_text) > 1 else rest, letter):
                return AMBIGUOUS
        if next_lines and _BARE_LETTER.fullmatch(next_lines) and self.parse_exact(next_lines) not in (None, letter):
            return AMBIGUOUS
        if next_lines and (item := _LIST_ITEM.match(next_lines)) and item[1] != letter and item[1] in self.letters:
            return letter if _REJECTION.search(get_first_sentence(next_lines.lstrip())) else None  # a list of options
        return letter

    def parse_conclusion(self, text: str) -> str | None:
        """Return the option of the last decisive sentence, else the one that starts `text`, else the only one named."""
        mentioned: set[str] = set()
        for is_last, sentence in self._iterate_claims(text):
            marked = self._find_letters(sentence)
            letters = marked or self.find_mentions(sentence)
            if letters and not sentence.endswith(")") and (claim := _SUBCLAUSE.sub("", sentence)) != sentence:
                sentence, marked = claim, self._find_letters(claim)
                letters = marked or self.find_mentions(claim)
            if not letters or not (marked or is_last or _CONCLUSION.search(sentence.lower())):
                continue
            rest = self.mask_options(sentence, letters)
            ends_with_letter = is_last and sentence.rstrip(".* ").endswith(")") and "not (" not in rest
            is_decisive = ends_with_letter or _ASSERTION.match(rest)
            if not is_decisive and _REJECTION.search(rest):
                continue
            is_last_item = is_last and _LIST_ITEM.match(sentence)
            if len(letters) == 1 and (is_decisive or is_last_item or _CONCLUSION.search(rest)):
                return letters.pop()
            mentioned |= letters
        is_truncated = text[-1:].isalnum() and ". " in text
        prefix_letter = None if _DISMISSAL_PREFIX.match(text) else self.parse_prefix(text)
        return prefix_letter or (mentioned.pop() if len(mentioned) == 1 and not is_truncated else None)

    def _iterate_claims(self, text: str) -> Iterator[tuple[bool, str]]:
        """Yield `(is_last, sentence)` in reverse order, skipping the lines that only list the options."""
        lines = [line for line in text.split("\n") if line]
        items = [item and item[1] for item in map(_LIST_ITEM.match, lines)]
        option_lines = {items.index(letter) for letter in self.letters.intersection(items)}
        sentence_count = 0
        for index in reversed(range(len(lines))):
            if len(option_lines) > 1 and index in option_lines and "is correct" not in lines[index]:
                continue
            sentences = split_sentences(lines[index])
            first_sentences = sentences[: max(2 - index, 0)]
            for sentence in dict.fromkeys(reversed(sentences)):  # deduplicated, as a model may loop for pages
                # Far from both ends, only sentences that may contain a letter are parsed.
                if sentence_count < 3 or sentence in first_sentences or ")" in sentence or "ption " in sentence:
                    yield not sentence_count, sentence
                sentence_count += 1

    def _find_letters(self, sentence: str) -> set[str]:
        if ")" not in sentence and not _CAPITAL.search(sentence):
            return set()
        letters, lowered = set(), lower_ascii(sentence)
        for match in _MARKED_LETTER.finditer(sentence):
            if _get_letter(match) in self.letters and not is_quoted(lowered, match.start()):
                letters.add(_get_letter(match))
                if other := _NEXT_LETTER.match(sentence, match.end()):
                    letters.add(_get_letter(other))
        return letters & self.letters

    def _has_alternative(self, rest: str, letter: str) -> bool:
        """Return whether `rest`, the text after `letter`, names a second option in the same clause."""
        if (other := _NEXT_LETTER.match(rest)) and _get_letter(other) in self.letters - {letter}:
            return not _DISMISSAL_SUFFIX.match(rest, other.end())
        clause = "" if rest.startswith("). ") else get_first_sentence(rest.lstrip(")."))
        if len(clause) < 3:
            return False
        if end := _CLAUSE_END.search(clause):
            clause = clause[: end.start()]
        others = self._find_letters(clause)
        if alternative := _ALTERNATIVE.search(clause):
            others |= self.find_mentions(clause[alternative.end() :]) | self.letters.intersection(alternative[1] or "")
        return bool(others - {letter}) and not (_REJECTION.search(clause) or clause.endswith((" is ", " are ")))

    def _parse_text_prefix(self, sentence: str) -> str | None:
        if prefix := self.match_prefix(sentence):
            letter, rest = prefix
            return AMBIGUOUS if self._has_alternative(rest, letter) else letter
        return AMBIGUOUS if _NO_SINGLE_OPTION.match(sentence) else None


build_choice_parser = lru_cache(maxsize=1024)(ChoiceParser)


def _get_letter(match: re.Match[str]) -> str:
    return match[match.lastindex or 0].upper()
