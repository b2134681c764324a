"""What a release has made public stays, and the manual tells of all that is public."""

import re
from pathlib import Path

import pytest
from manual import ROOT
from tree.surface import surface

import hetstage

NOW = surface()


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).with_name("released").iterdir()), ids=lambda f: f.stem
)
def test_nothing_that_was_released_has_changed(file):
    for name, *words in map(str.split, file.read_text().splitlines()):
        assert name in NOW
        assert [word for word in words if word not in NOW[name]] == [], name


def test_the_manual_has_every_name():
    text = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    code = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`+([^`]+)`+", text))))
    absent = [
        f"{name} {word}"
        for name, words in NOW.items()
        if ".Window" not in name  # Its members are mpi4py's.
        for word in (re.split("[.:]", name)[-1], *words)
        if word and re.search(r"[A-Za-z-][\w-]*", word)[0] not in code
    ]
    assert absent == []


def test_the_package_tells_its_version():
    assert f'\nversion = "{hetstage.__version__}"\n' in (ROOT / "pyproject.toml").read_text()
