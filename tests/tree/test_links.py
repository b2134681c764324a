"""What the manual points at is there."""

import re

import pytest
from manual import LISTING, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(path):
    return LISTING.sub("", path.read_text(encoding="utf-8"))


def anchors(path):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(path):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(path)))
    for file, _, anchor in (target.partition("#") for target in targets if "://" not in target):
        yield (path.parent / file).resolve() if file else path, anchor


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_anchors_and_source_paths_resolve(path):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(path)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    named = re.findall(
        r"`((?:csrc|src|tests|scripts|benchmarks|workflows)/[\w./*-]+)`", prose(path)
    )
    assert broken + [name for name in named if not any(ROOT.glob(name))] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(PAGES[0])}
