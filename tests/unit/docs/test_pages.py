"""Consistency of the documentation with the code."""

import re
from pathlib import Path

import pytest

from lookalike.settings import Settings

ROOT = Path(__file__).parents[3]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def test_settings_page_lists_every_setting_with_default():
    rows = dict(re.findall(r"^\| `LOOKALIKE_(\w+)` \|(.*?)\|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE))
    assert list(rows) == [name.upper() for name in Settings.model_fields]
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, str | int | float):
            assert rows[name.upper()].strip() == f"`{field.default}`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_internal_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
