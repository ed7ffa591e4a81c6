"""Keeps the READMEs and every page in docs/ true.

A page's Python samples run in order and share their names. The providers' SDKs reach a scripted provider on loopback.
"""

import re
from pathlib import Path

import pytest

from support import Provider
from worktop import settings

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def samples(page, language):
    """Each is padded with blank lines, so that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    fenced = re.finditer(rf"(?ms)^```{language}\n(.*?)^```$", text)
    return ["\n" * text.count("\n", 0, found.start(1)) + found[1] for found in fenced]


def pages_with(language=None):
    pages = [page for page in PAGES if language is None or samples(page, language)]
    assert pages
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python")
def test_python_samples_run(page, monkeypatch):
    with Provider() as provider:
        for sdk, url in (("OPENAI", f"{provider.url}/v1"), ("ANTHROPIC", provider.url)):
            monkeypatch.setenv(f"{sdk}_BASE_URL", url)
            monkeypatch.setenv(f"{sdk}_API_KEY", "test")
        names = {"__name__": "__main__"}
        for sample in samples(page, "python"):
            exec(compile(sample, str(page), "exec"), names)


@pages_with("toml")
def test_toml_samples_are_valid_settings(page):
    for sample in samples(page, "toml"):
        Path("worktop.toml").write_text(sample, encoding="utf-8")
        assert settings.load_settings({}) != settings.Settings()


@pages_with()
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    sections = (settings.Settings, settings.Shares, settings.ToolRule)
    assert [name for section in sections for name in section.__struct_fields__ if f"`{name}`" not in page] == []
