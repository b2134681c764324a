"""The manual's workflows are sound, and it has every key."""

import re
from pathlib import Path

import h5py
import pytest

from hetstage.workflow import schema

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "workflows.md").read_text() + (DOCS / "hdf5-workflows.md").read_text()


@pytest.mark.parametrize("text", re.findall(r"^```yaml\n(.*?)^```", PAGE, re.S | re.M), ids=len)
def test_the_examples_are_sound(load, tmp_path, text):
    for script in re.findall(r"\w+\.py", text):
        (tmp_path / script).touch()
    with h5py.File(tmp_path / "mesh.h5", "w") as file:
        file["grid/points"] = [0.0]
    assert load(text).tasks


def test_every_key_is_there():
    keys = {key for section in schema.Section.__subclasses__() for key in section.model_fields}
    assert [key for key in keys if f"`{key}`" not in PAGE] == []
