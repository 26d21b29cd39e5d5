"""Normalises LaTeX that differs only in its typesetting."""

import re
from collections.abc import Callable

FUNCTIONS = "sin|cos|tan|cot|sec|csc|arcsin|arccos|arctan|sinh|cosh|tanh|log|ln|exp|sqrt|pi|mod|inf|infinity"

_SYMBOLS = str.maketrans(
    {
        "−": "-",
        "–": "-",
        "－": "-",
        "×": r"\times ",
        "·": r"\cdot ",
        "÷": r"\div ",
        "π": r"\pi ",
        "∞": r"\infty ",
        "≤": r"\le ",
        "≥": r"\ge ",
        "≠": r"\ne ",
        "±": r"\pm ",
        "≈": r"\approx ",
        "∪": r"\cup ",
        "∈": r"\in ",
        "√": "sqrt ",
        "²": "^2",
        "³": "^3",
        "½": r"\frac{1}{2}",
        "¼": r"\frac{1}{4}",
        "¾": r"\frac{3}{4}",
        "\n": " ",
    }
    | dict.fromkeys("°€£¥₹`", "")
)
_SYNONYMS = {"<=": "le", ">=": "ge", "!=": "ne", r"\leq": "le", r"\geq": "ge", r"\neq": "ne"}
_GROUP = r"\{((?:[^{}]|\{[^{}]*\})*+)\}"
_ARGUMENT = r"\s*(\{(?:[^{}]|\{[^{}]*\})*+\}|\\[a-zA-Z]+|[0-9a-zA-Z])"
_TEXT = re.compile(r"(?:\\[,;: ]|~)?\\(?:text(?:bf|it|rm|normal)?|mbox|mathrm)\s*\{([^{}]*)\}")
# Any word after a number, unless it is an operator, a scale or a product of variables.
_UNIT_WORD = (
    rf"(?!(?:{FUNCTIONS}|and|not|(?i:hundred|thousand|[mb]illion|trillion)|[a-d]+|[w-z]+)\b)"
    r"(?:[ap]\.?m|[A-Za-z]{3,}|[ckm]m|[km]g|m[lLi]|ft|in|yd|oz|lb|hr|sq|of)\.?"
)


def _brace_fraction(match: re.Match[str]) -> str:
    return "\\frac" + "".join(argument if argument[0] == "{" else f"{{{argument}}}" for argument in match.groups())


# Applied in order. Each rule's hint is a substring that any match contains, so that most rules are skipped.
_RULES: list[tuple[str, re.Pattern[str], str | Callable[[re.Match[str]], str]]] = [
    (hint, re.compile(pattern), replacement)
    for hint, pattern, replacement in (
        ("\\\\", r"^(?!.*\\begin)(?=.*\\\\[a-z]{2}).*", lambda match: match[0].replace("\\\\", "\\")),  # escaped twice
        ("\\", r"(\\\\)|,\\!\s*(?=\d{3})|\\,(?=\d{3}(?!\d))|\\!", r"\1"),
        ("\\", r"(\\\\)|\\[,;: ()\[\]]|\\q?quad|\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])\.?", r"\1 "),
        ("", r"\\?\$|~|^\s*\*\*|\*\*(?=[\s.]*$|\s[a-z]{2})", " "),
        ("{,", r"\{, ?\}", ""),
        ("**", r"\*\*", "^"),
        ("\\", rf"\\(?:boxed|fbox|mathbf|boldsymbol)\s*{_GROUP}", r" \1 "),
        ("\\mathrm", r"\\mathrm\s*\{([ei])\}", r" \1"),
        ("\\", r"\\(?:text(?:bf|it|rm|normal)?|mbox|mathrm)\s*\{", r"\\text{"),
        ("\\text", r"^\s*\\text\{(\d[^{}]*)\}\s*$", r"\1"),
        ("\\text", r"\\text\{\s*(,?\s*(?:and|or)|[-\d.,]+|percent|[mb]illion|thousand)\s*\}", r" \1 "),
        ("", r"\s*(?:\\?%|(?<![a-z])(?:percent(?:age)?|pct)\b)", r"\\%"),
        ("\\", r"\^\s*(?:\\circ|\{\s*\\circ\s*\})|\\degree", ""),
        ("frac", r"\\[dtc]frac", r"\\frac"),
        ("", r"[<>]=|(?<![\d)])!=|\\(?:le|ge|ne)q(?:slant)?(?![a-z])", lambda match: f"\\{_SYNONYMS[match[0][:4]]} "),
        ("t", r"\\([lg])t(?![a-z])", lambda match: "<" if match[1] == "l" else ">"),
        ("sqrt", r"(?<!\\)sqrt\s*(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
        ("", r"(?<![\\a-zA-Z{])(pi|sin|cos|tan|log|ln)\b(?![^{}]*\})", r"\\\1"),
        ("inf", r"(?<![\\a-zA-Z{])inf(?:inity)?\b", r"\\infty"),
        ("\\frac", rf"\\frac{_ARGUMENT}{_ARGUMENT}", _brace_fraction),
        ("\\sqrt", r"\\sqrt\s*(\d+|[a-zA-Z]|\\pi)", r"\\sqrt{\1}"),
        ("{", r"([_^])\{\s*(\w)\s*\}(?!\d)", r"\1\2"),
        ("", r"^\s+|(?<!\s)[\s.,;]++$", ""),
        ("\\text", r"(?<=[\d})a-z])\s*+(?:/?\\text\{(?![^{}]*\d)[^{}]*\}(?:\^\d)?\s*)+$", ""),
        (" ", rf"(?<=[\d}}%])(?:\s++{_UNIT_WORD}(?:/[a-z]+)?(?:\^\d)?)++$|(?<=\d) [mgsL](?:/s)?(?:\^\d)?$", ""),
        ("", r"(?<=\d)(?:[ckm]m|kg|ft|mph)(?:\^\d)?$", ""),
        ("", r"(?<=[^\s,])\s*+,?\s*+(?<![a-zA-Z\\])(?:and|or)(?![a-z])(?![^{}]*\}$)\s*", ", "),
        ("/", r"(?<![\d.])(\d+) (\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
        (" ", r"(\\text\{[^{}]*\})|(\\[a-zA-Z]+ |\d (?=\d)|, ) *| +", r"\1\2"),
        (" ", r"(\\[a-zA-Z]+) (?![a-zA-Z])", r"\1"),
    )
]


def unwrap_text(latex: str) -> str:
    r"""Return `latex` with each `\text{…}` replaced by its content, between single spaces."""
    if "\\" not in latex:
        return latex
    plain, count = _TEXT.subn(r" \1 ", latex)
    return " ".join(plain.split()) if count else latex


def normalize_latex(latex: str) -> str:
    """Return `latex` without delimiters, spacing, currency, degrees or units, and with one spelling per operator."""
    latex = " ".join(latex.translate(_SYMBOLS).split())
    for hint, pattern, replacement in _RULES:
        if hint in latex:
            latex = pattern.sub(replacement, latex)
    return latex
