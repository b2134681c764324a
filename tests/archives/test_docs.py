"""The examples of the manual's page."""

from types import SimpleNamespace

from archives.vtk_reader import frames
from archives.writing import pattern, write
from manual import listings, page

OPENING, PUTTING = listings(page("archives"), "python")


def test_opening_zarr(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    write(tmp_path / "run/fields.zarr", {0: pattern(0), 1: pattern(1)}, {"dims": ["y", "x"]})
    exec(OPENING, names := {})
    assert names["last"] == pattern(1).mean()


def test_putting_a_grid(tmp_path):
    def put(name, array, step, attrs):
        write(tmp_path / "p.vtkhdf", {step: array}, attrs, name=name)

    exec(PUTTING, {"stage": SimpleNamespace(put=put), "pressure": pattern(0), "step": 2, "dt": 1})
    [frame] = frames(tmp_path / "p.vtkhdf")
    assert (frame.origin, frame.spacing) == ((-1, 0, 0), (0.01, 0.01, 1))
