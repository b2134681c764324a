"""The reference page runs, and tells of the API as it is."""

import inspect
import re
import subprocess
import sys

import pytest
from manual import listings, page, unmentioned

import hetstage as hs

PAGE = page("python")


@pytest.mark.parametrize("name", ["python", "migrating", "meshes"])
def test_the_examples_run(name, tmp_path):
    examples = listings(page(name), "python")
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
    calls = [name for name in dir(hs.Stage) if not name.startswith("_")]
    errors = [error.__name__ for error in hs.HetstageError.__subclasses__()]
    names = [*calls, *errors, *inspect.signature(hs.serve).parameters, *stage.stats()]
    assert unmentioned(names, PAGE) == []
