"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(page)), name(page), "exec"), {"__name__": "example"})


def test_links_lead_somewhere():
    pages = {*PAGES, *ROOT.glob("*.md")}
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text("utf-8"))]
    assert [(name(page), link) for page, link in links if not (page.parent / link).exists()] == []
