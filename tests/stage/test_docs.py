"""The reference page runs, and tells of the API as it is."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import hetstage as hs

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "python.md").read_text()


@pytest.mark.parametrize("page", ["python.md", "migrating.md"])
def test_the_examples_run(page, tmp_path):
    text = (DOCS / page).read_text()
    examples = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert examples
    subprocess.run([sys.executable, "-c", "\n".join(examples)], cwd=tmp_path, check=True)


def test_the_signatures_are_the_real_ones():
    written = re.findall(r"`(hs\.)?(\w+)(\((?!\.\.\.)[^`]*=[^`]+\))`", PAGE)
    assert len(written) >= 8
    for package, name, text in written:
        signature = inspect.signature(getattr(hs if package else hs.Stage, name))
        plain = [
            parameter.replace(annotation=parameter.empty)
            for parameter in signature.parameters.values()
            if parameter.name != "self"
        ]
        assert text.replace('"', "'") == str(inspect.Signature(plain))


def test_every_call_option_error_and_figure_is_there(stage):
    calls = [name for name in vars(hs.Stage) if not name.startswith("_")]
    errors = [error.__name__ for error in hs.HetstageError.__subclasses__()]
    names = [*calls, *errors, *inspect.signature(hs.serve).parameters, *stage.stats()]
    assert [name for name in names if not re.search(rf"`{name}\b", PAGE)] == []
