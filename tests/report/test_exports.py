"""Text from users and models is escaped in every position of every exported table."""

import csv
import html
import re

import pytest
from markdown_it import MarkdownIt

from metamod.report.columns import Column
from metamod.report.tables import Table, export_tables

STRUCTURAL_TAGS = {"h3", "table", "thead", "tbody", "tr", "th", "td", "p"}


def export_text(directory, text):
    rows = [{"name": text}]
    table = Table.from_rows(text, rows, [Column(text, "name")], [text])
    paths = export_tables(directory / "results", [table], rows, [text])
    return [path.read_text(encoding="utf-8") for path in paths]


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x onerror=alert(1)>",
        r"\<script>alert(1)</script>",
        "![x](http://example.org/x.png) [y](javascript:alert(1))",
        "www.example.org &lt; {{ site }} {: onclick=x}",
        "a | `b` *c* _d_ ~~e~~ $f$",
        "# heading",
        "- item",
        "12. item",
        "> quote",
    ],
)
def test_markdown_renders_as_the_original_text(tmp_path, text):
    markdown, _, _ = export_text(tmp_path, text)
    assert not re.search(r"<|(?<!\\)://|www\.|{{", markdown)
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(markdown)
    assert set(re.findall(r"<(\w+)", rendered)) == STRUCTURAL_TAGS
    assert html.unescape(rendered).count(f">{text}<") == 5  # title, header, cell and both kinds of note


def test_line_breaks_and_commands_cannot_escape_a_cell_or_a_comment(tmp_path):
    markdown, latex, _ = export_text(tmp_path, "a\n\\input{secret} ^^5cinput\u202e\r# b")
    assert r"\input" not in latex and "^^" not in latex and latex.splitlines()[-1].startswith("% a ")
    assert "\u202e" not in markdown + latex and "\n# b" not in markdown


@pytest.mark.parametrize("text", ["=1+1", "\uff1d1+1", " @SUM(A1)"])
def test_formula_is_quoted_in_csv(tmp_path, text):
    _, _, content = export_text(tmp_path, text)
    assert list(csv.reader(content.splitlines())) == [["name"], [f"'{text}"]]
