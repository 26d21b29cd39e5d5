"""The grader of the built-in kinds. It searches a reply's tags, boxes, statements and conclusion, in that order."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from metamod.answers import cues, markup, translation
from metamod.answers.choices import ChoiceParser, build_choice_parser
from metamod.answers.grader import Grader
from metamod.answers.lexicon import CJK, Language
from metamod.answers.markup import MAX_ANSWER_LENGTH, lower_ascii
from metamod.answers.prose import AMBIGUOUS, get_first_sentence

MAX_PROSE_LENGTH = 16_000  # characters searched at each end of a reply that has no tag

_MY_ANSWER = re.compile(r"my (?:final |own )?answer")
_CJK_PROSE = re.compile(rf"。|^(?!.*\\text)(?:[^{CJK}]*+[{CJK}]){{5}}")
_FORMULA_SYMBOL = re.compile(r"[\d=^<>+]|\\(?!text|math)[a-z]")


class Parser(Protocol):
    """Each method returns a canonical answer, `AMBIGUOUS`, or None to continue the search."""

    def parse_exact(self, text: str) -> str | None: ...  # `text` is an answer and nothing else
    def parse_prefix(self, text: str) -> str | None: ...  # `text` follows a cue such as "the answer is"
    def parse_conclusion(self, text: str) -> str | None: ...  # `text` has no cue


@dataclass(frozen=True)
class RuleGrader(Grader):
    parser: Parser | None  # None for multiple choice, where each question has its own
    cue_groups: cues.CueGroups
    compare: Callable[[str, str], bool] = operator.eq
    preprocess: Callable[[str], str] | None = None  # applied to prose after translation
    sections: tuple[translation.Section, ...] = ("cues", "glossary")  # of the lexicon, for translation
    is_categorical: bool = False  # a boxed formula can only be an intermediate result
    is_latex: bool = False

    def extract_answer(self, reply: str, choices: Sequence[str] | None) -> str | None:
        parser, lowered = self._get_parser(choices), lower_ascii(reply)
        if "answer>" not in lowered:
            return self._parse_prose(reply, lowered, parser) or None
        tag, is_quotation = cues.find_last_own_span(reply, lowered, markup.find_tag_spans(reply, lowered))
        if tag is None:
            text = markup.remove_tags(reply).strip()
            return self._parse_prose(text, lower_ascii(text), parser) or None
        # Later prose overrides a tag only if the tag is quoted or the prose says "my answer".
        correction = None if is_quotation else _MY_ANSWER.search(lowered, tag.end)
        if is_quotation or correction:
            start = correction.start() if correction else tag.end
            window = slice(start, start + MAX_PROSE_LENGTH)
            if (answer := self._parse_stated_answer(reply[window], lowered[window], parser)) is not None:
                return answer or None
        return self._parse_span(tag.text, parser) or None

    def normalize_gold(self, gold: str, choices: Sequence[str] | None) -> str | None:
        parser, text = self._get_parser(choices), gold.strip()
        if self.is_verbatim:  # parsed like a tag, or no reply could match a gold such as "The answer is no"
            return self._parse_span(text, parser) or None
        answer = parser.parse_exact(text) if len(text) <= MAX_ANSWER_LENGTH and "boxed" not in text else None
        if answer is None:
            answer = self._parse_stated_answer(text, lower_ascii(text), parser)
        if answer is None and (self.is_latex or isinstance(parser, ChoiceParser)):  # "$125$ miles, or so"; "B) Paris"
            answer = parser.parse_prefix(text[:MAX_ANSWER_LENGTH])
        return answer or None

    def are_equivalent(self, first: str, second: str) -> bool:
        return first == second or self.compare(first, second)

    is_correct = are_equivalent  # saves a call for each comparison

    def _get_parser(self, choices: Sequence[str] | None) -> Parser:
        return self.parser or build_choice_parser(None if choices is None else tuple(choices))

    def _parse_prose(self, text: str, lowered: str, parser: Parser) -> str | None:
        """Return the answer that `text` states, consists of or concludes with. `lowered` is `lower_ascii(text)`."""
        if len(text) > 2 * MAX_PROSE_LENGTH:
            text, lowered = (f"{full[:MAX_PROSE_LENGTH]}\n{full[-MAX_PROSE_LENGTH:]}" for full in (text, lowered))
        original = text
        if languages := translation.detect_languages(text, lowered):
            text, parser = self._translate_cues(text, languages, parser)
        if self.preprocess:
            text = self.preprocess(text)
        if text is not original:
            lowered = lower_ascii(text)
        if isinstance(parser, ChoiceParser) and (answer := parser.parse_final_letter(text)):
            return answer
        if (answer := self._parse_stated_answer(text, lowered, parser)) is not None:
            return answer
        if self.is_verbatim:
            return parser.parse_conclusion(original)
        candidate = original if self.is_latex else text  # a formula stays untranslated, like its gold answer
        is_short = len(candidate) <= MAX_ANSWER_LENGTH and "\n" not in candidate
        if is_short and not (languages and self.is_latex and _CJK_PROSE.search(original)):
            answer = parser.parse_exact(candidate)
        return parser.parse_conclusion(text) if answer is None else answer

    def _parse_span(self, text: str, parser: Parser) -> str | None:
        """Return the answer in `text`, the content of a tag or a box."""
        has_cue = "nswer" in text or ("\n" not in text and translation.contains_answer_noun(text))
        if len(text) <= MAX_ANSWER_LENGTH and "boxed" not in text and not has_cue:
            if (answer := parser.parse_exact(text)) is not None:
                return answer
            if not self.is_verbatim and (languages := translation.detect_languages(text, lower_ascii(text))):
                text, parser = self._translate_cues(text, languages, parser)
            content = text[cues.skip_filler(lower_ascii(text)) :]
            answer = parser.parse_prefix(content if self.is_latex or self.is_verbatim else " ".join(content.split()))
            if answer is not None:
                return answer
        return self._parse_prose(text, lower_ascii(text), parser)

    def _parse_stated_answer(self, text: str, lowered: str, parser: Parser) -> str | None:
        """Return the answer in the last box or after the last cue."""
        if "boxed" not in text:
            return self._parse_last_statement(text, lowered, parser)
        box, is_quotation = cues.find_last_own_span(text, lowered, markup.find_boxed_spans(text))
        if box is None:
            return self._parse_last_statement(text, lowered, parser)
        boxed_answer = self._parse_span(box.text.replace("boxed", "text"), parser)
        if boxed_answer is None and self.is_categorical and _FORMULA_SYMBOL.search(box.text):
            remainder = text[: box.start].removesuffix("\\") + text[box.end :]
            can_recurse = lowered.count("boxed") < markup.MAX_CANDIDATES
            answer = self._parse_stated_answer(remainder, lower_ascii(remainder), parser) if can_recurse else None
            return answer or parser.parse_conclusion(text[box.end :]) or AMBIGUOUS
        must_be_final = bool(boxed_answer) and not is_quotation
        answer = self._parse_last_statement(text, lowered, parser, box.end, must_be_final)
        return (boxed_answer or AMBIGUOUS) if answer is None else answer

    def _parse_last_statement(
        self, text: str, lowered: str, parser: Parser, start: int = 0, must_be_final: bool = False
    ) -> str | None:
        for group in self.cue_groups:
            answer, min_offset = None, start
            for cue in group:
                for offset, statement in cues.find_statements(text, lowered, cue, min_offset):
                    is_heading = cue.word == "####" and "\n" in statement
                    if is_heading or (must_be_final and not cues.is_final_statement(lowered, offset)):
                        continue
                    value = parser.parse_prefix(statement)
                    if value is None and self.has_units and not start and lowered.endswith("final ", 0, offset):
                        value = parser.parse_conclusion(get_first_sentence(statement))  # "Final answer: x is 12."
                    if value is not None:
                        answer, min_offset = value, offset
                        break
            if answer is not None:
                return answer
        return None

    def _translate_cues(self, text: str, languages: tuple[Language, ...], parser: Parser) -> tuple[str, Parser]:
        """Return `text` with English cues, and a parser whose options are translated in the same way."""
        rules = translation.Rules(self.sections, self.is_latex, self.has_units, isinstance(parser, ChoiceParser))
        if isinstance(parser, ChoiceParser) and parser.texts:
            options = (translation.translate_cues(option, languages, rules) for option in parser.texts.values())
            parser = build_choice_parser(tuple(options))
        return translation.translate_cues(text, languages, rules), parser
