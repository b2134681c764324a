"""The manual's workflows are sound, and it has every key."""

import re
import subprocess

import h5py
import pytest
from manual import ROOT, listings, page

from hetstage.workflow.spec import schema

PAGE = page("workflows") + page("sources") + page("hdf5-workflows") + page("archives")


@pytest.mark.parametrize("text", listings(PAGE, "yaml"), ids=len)
def test_the_examples_are_sound(load, tmp_path, text):
    for script in re.findall(r"\w+\.py", text):
        (tmp_path / script).touch()
    with h5py.File(tmp_path / "mesh.h5", "w") as file:
        file["grid/points"] = [0.0]
    with h5py.File(tmp_path / "era5.nc", "w") as file:
        file["time"], file["sst"] = [0.0], [280.0]
        file["time"].make_scale()
        file["sst"].dims[0].attach_scale(file["time"])
    assert load(text).tasks


def test_the_examples_for_clusters_and_policies_are_sound(load, tmp_path):
    placed, dedicated = listings(page("clusters"), "yaml")
    [policies] = listings(page("policies"), "yaml")
    placed = re.sub(r"command: [^,]+", "command: echo", placed)
    for staging in "", dedicated, policies:
        assert load(f"hosts: ['node[01-32]:64:4', io1, io2]\n{placed}{staging}").tasks


def test_the_example_of_a_large_ensemble_is_sound(load, tmp_path):
    for script in "sim.py", "collect.py":
        (tmp_path / script).touch()
    assert len(load(listings(page("ensembles"), "yaml")[0]).tasks) == 1001


def test_the_batch_script_is_the_examples():
    script, *others = listings(page("clusters"), "bash")
    for other in others:
        subprocess.run(["bash", "-n"], input=other, text=True, check=True)
    shipped = (ROOT / "workflows/gray-scott/job.sbatch").read_text().splitlines()
    assert set(script.splitlines()) <= set(shipped)


def test_every_key_is_there():
    keys = {key for section in schema.Section.__subclasses__() for key in section.model_fields}
    assert [key for key in keys if f"`{key}`" not in PAGE] == []
