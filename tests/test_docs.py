import re
from pathlib import Path

import msgspec
import pytest

from metamod.settings.load import load_settings
from metamod.settings.tree import iterate_entries

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_every_setting_is_listed():
    text = (ROOT / "docs" / "settings.md").read_text()
    settings = msgspec.to_builtins(load_settings())
    del settings["data"]["benchmarks"], settings["judge"]["benchmarks"], settings["judge"]["rubrics"]  # keyed by users
    names = {key.rpartition(".")[2] for key, _ in iterate_entries(settings) if not key[-1].isdigit()}
    names |= {"benchmarks", "rubrics"}
    assert [name for name in names if not re.search(rf"[`.]{name}[`.]", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
