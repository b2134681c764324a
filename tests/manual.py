"""The pages of docs/, for the tests that run their examples."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
LISTING = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def listings(text, language):
    found = [body for its_language, body in LISTING.findall(text) if its_language == language]
    assert found, f"there is no listing in {language}"
    return found


def unmentioned(names, text):
    return [name for name in names if not re.search(rf"`{re.escape(name)}\b", text)]
