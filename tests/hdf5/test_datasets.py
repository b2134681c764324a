"""Modes for single datasets, shallow writes, and the odd corners of HDF5's data model."""

import h5py
import numpy as np
import pytest
from hdf5.programs import finish

import hetstage as hs
from hetstage.hdf5._settings import DatasetRule, Rule, parse_rules

FIELD = np.arange(60_000.0).reshape(200, 300)
MAKE_FIELD = "field = np.arange(60_000.0).reshape(200, 300)\n"


def test_rules_are_parsed():
    texts = ["a:/x/*=shallow", "b=both,shallow", "a=file", "a:/y=both", "t=0.5.h5"]
    assert parse_rules(texts) == [
        Rule("a", "file", (DatasetRule("/x/*", None, True), DatasetRule("/y", "both"))),
        Rule("b", "both", (DatasetRule("*", "both", True),)),
        Rule("t=0.5.h5"),
    ]
    with pytest.raises(hs.WorkflowError, match="'file,both' is no mode"):
        parse_rules(["a:/x=file,both"])
    with pytest.raises(hs.WorkflowError, match="Start from the root"):
        DatasetRule("x")


@pytest.mark.parametrize(
    "patterns",
    [
        ["m.h5:/disk/*=file", "m.h5:/twice=both"],
        ["m.h5=file", "m.h5:/twice=both", "m.h5:/fast*=memory"],
    ],
    ids=["memory", "file"],
)
def test_each_dataset_goes_where_its_mode_says(site, patterns):
    program = """
with h5py.File("m.h5", "w") as f:
    f.create_dataset("disk/u", data=field, compression="gzip")
    f["twice"], f["fast"] = field + 1, field + 2
    f["fast too"], f["reference"] = f["fast"], f["fast"].ref
with h5py.File("m.h5", "r+") as f:
    f["disk/u"][0] = field[0] = -1
with h5py.File("m.h5") as f:
    assert np.array_equal(f["disk/u"][::3, 5:], field[::3, 5:])
    assert f["twice"][1, 0] == 301 and f["fast"][1, 0] == f[f["reference"][()]][1, 0] == 302
    print(flush=True)
    input()
    with raises(OSError, match="in the mode `file`, and .*m.h5' has been replaced"):
        f["disk/u"][0]
"""
    process = site.start(MAKE_FIELD + program, patterns=patterns)
    assert process.stdout.readline() == "\n", finish(process)
    assert site.stage.variables() == ["m.h5", "m.h5/fast", "m.h5/twice"]
    with h5py.File(site.path / "m.h5", "r+") as ordinary:
        assert list(ordinary) == ["disk", "reference", "twice"]
        assert np.array_equal(ordinary["twice"], FIELD + 1)
        assert np.array_equal(ordinary["disk/u"], [[-1] * 300, *FIELD[1:]])
        with pytest.raises(KeyError):
            ordinary[ordinary["reference"][()]]
        ordinary["more"] = FIELD
    print(file=process.stdin)
    finish(process)


def test_a_shallow_dataset_is_copied_at_the_close_or_when_it_is_read(site):
    program = """
import hetstage
stage = hetstage.connect()
held = lambda: stage.stats()["resident_bytes"] // field.nbytes
with h5py.File("s.h5", "w") as f:
    for name in ("lent/u", "lent/read", "lent/deleted"):
        f.create_dataset(name, data=field)
    assert held() == 0
    assert f["lent/read"][1, 0] == 300 and held() == 1
    f.create_dataset("deep", data=field + 1)
    del f["lent/deleted"]
    f.create_dataset("lent/converted", field.shape, "f4")[...] = field + 3
field[...] = 0

file = h5py.h5f.create(b"leaky.h5")
kept = h5py.Group(file).create_dataset("lent/u", data=field)
file._close()
field[...] = 1
kept[:100] = field[:100]
field[...] = 2
kept.id._close()
"""
    site.run(MAKE_FIELD + program, patterns=["*.h5:/lent/*=shallow"])
    for name, added in {"lent/u": 0, "lent/read": 0, "deep": 1, "lent/converted": 3}.items():
        assert np.array_equal(site.stage.get(f"s.h5/{name}"), FIELD + added)
    assert site.stage.get("leaky.h5/lent/u")[:, 0].tolist() == [1] * 100 + [0] * 100


def test_a_shallow_buffer_that_is_changed_or_freed_loses_its_file(site):
    program = """
import mmap
with h5py.File("changed.h5", "w") as f:
    f.create_dataset("u", data=field)
    field += 1
with h5py.File("freed.h5", "w") as f, mmap.mmap(-1, 1 << 20) as memory:
    memory.write(field)
    f.create_dataset("u", data=np.frombuffer(memory))
with raises(OSError, match="without closing it"):
    h5py.File("changed.h5")
"""
    output = site.run(MAKE_FIELD + program, patterns=["*.h5=shallow"], status=1)
    assert "Traceback" not in output
    for name in ("changed", "freed"):
        assert f"shallow dataset '{name}.h5/u' has been changed or freed" in output


def test_virtual_datasets_reach_staged_data_or_say_why_not(site):
    def virtual(name, source, dataset):
        with h5py.File(site.path / name, "w") as f:
            layout = h5py.VirtualLayout(FIELD.shape, "f8")
            layout[...] = h5py.VirtualSource(source, dataset, FIELD.shape)
            f.create_virtual_dataset("v", layout)
            f["far"] = h5py.ExternalLink("part0.h5", "/u")

    virtual("inner.hdf", "part0.h5", "u")
    virtual("outer.hdf", "inner.hdf", "v")
    virtual("linked.hdf", "inner.hdf", "far")
    virtual("absent.hdf", "inner.hdf", "nonesuch")
    virtual("unmatched.hdf", "moved.hdf", "u")
    program = """
import shutil
layout = h5py.VirtualLayout((3, 300), "f8")
for n in range(2):
    with h5py.File(f"part{n}.h5", "w") as f:
        layout[n] = h5py.VirtualSource(f.create_dataset("u", data=field + n))[4]
assert np.array_equal(h5py.File("outer.hdf")["v"][::7, 3:], field[::7, 3:])
assert not h5py.File("absent.hdf")["v"][...].any()
with raises(OSError):
    h5py.File("linked.hdf")["v"][0]
shutil.copy("part0.h5", "moved.hdf")
with raises(OSError, match="matches none of this program's patterns"):
    h5py.File("unmatched.hdf")["v"][0]
with raises(Exception, match="other programs would read fill values"):
    h5py.File("all.hdf", "w").create_virtual_dataset("v", layout)

with h5py.File("all.h5", "w") as f:
    v = f.create_virtual_dataset("v", layout, fillvalue=-1)
    v[:2, 9] = field[4, 9] = -5
    with raises(OSError, match="within a virtual dataset's mappings"):
        v[:, 0] = 0
with h5py.File("all.h5") as f:
    assert f["v"][:, 8:10].tolist() == [[1208, -5], [1209, -5], [-1, -1]]
    points, got = f["v"].id.get_space(), np.zeros(3)
    points.select_elements([[2, 0], [1, 7], [0, 3]])
    f["v"].id.read(h5py.h5s.create_simple((3,)), points, got)
    assert got.tolist() == [-1, 1208, 1203]
    with raises(OSError, match="only for reading"):
        f["v"][0, 0] = 0
assert np.array_equal(h5py.File("part0.h5")["u"], field)

with h5py.File("growing.h5", "w") as f:
    layout = h5py.VirtualLayout(field.shape, "f8", maxshape=(None, 300))
    source = h5py.VirtualSource("part1.h5", "u", field.shape, maxshape=(None, 300))
    layout[: h5py.h5s.UNLIMITED] = source[: h5py.h5s.UNLIMITED]
    with raises(Exception, match="unlimited virtual dataset cannot"):
        f.create_virtual_dataset("v", layout).shape
"""
    site.run(MAKE_FIELD + program)
    with h5py.File(site.path / "inner.hdf") as without, pytest.raises(OSError):
        without["v"][0]


def test_virtual_datasets_nest_32_deep(site):
    program = """
with h5py.File("nested.h5", "w") as f:
    source = f.create_dataset("0", data=field)
    for depth in range(1, 34):
        layout = h5py.VirtualLayout(field.shape, "f8")
        layout[...] = h5py.VirtualSource(source)
        source = f.create_virtual_dataset(str(depth), layout)
with h5py.File("nested.h5") as f:
    assert np.array_equal(f["32"][3], field[3])
    with raises(OSError, match="over 32 deep"):
        f["33"][3]
"""
    site.run(MAKE_FIELD + program)


def test_a_dataset_that_is_cut_off_in_a_circle_of_groups_is_an_error(site):
    program = """
with h5py.File("circle.h5", "w") as f:
    f["reference"] = f.create_dataset("g/u", data=field).ref
    f["g/self"] = f["g"]
    del f["g"]
h5py.File("circle.h5", "r+").close()
with h5py.File("circle.h5") as f, raises(OSError, match="no path led to it"):
    f[f["reference"][()]][0]
"""
    site.run(MAKE_FIELD + program)


def test_a_forked_child_reads_but_does_not_write(site):
    program = """
def in_child(work):
    if (child := os.fork()) == 0:
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def write():
    with raises(OSError, match="a forked child cannot write"):
        f["u"][0] = 0

with h5py.File("forked.h5", "w") as f:
    f.create_dataset("u", data=field)
    in_child(write)
with h5py.File("forked.h5") as f:
    in_child(lambda: np.testing.assert_array_equal(f["u"], field))
    assert np.array_equal(f["u"], field)
"""
    site.run(MAKE_FIELD + program)


def test_scattered_rows_and_columns_are_written_without_what_lies_between(site):
    program = """
picked = np.arange(100) * 100 + np.arange(100) % 3
values = np.arange(100 * 1000.0).reshape(100, 1000)
with h5py.File("sparse.h5", "w") as f:
    f.create_dataset("rows", (10_000, 1000), "f8")[picked] = values
    f.create_dataset("columns", (1000, 10_000), "f8")[:, picked] = values.T
with h5py.File("sparse.h5") as f:
    assert np.array_equal(f["rows"][picked], values) and not f["rows"][1].any()
    assert np.array_equal(f["columns"][:, picked], values.T)
"""
    site.run(program)
    assert site.stage.stats()["resident_bytes"] < 2_000_000


def test_a_change_without_the_rules_takes_nothing_off_the_disk(site):
    write = """
for name in ("mixed.h5", "both.h5"):
    with h5py.File(name, "w") as f:
        f["disk"] = f["fast"] = field
"""
    site.run(MAKE_FIELD + write, patterns=["mixed.h5:/disk=file", "both.h5=both"])
    site.run("""
        for name in ("mixed.h5", "both.h5"):
            with h5py.File(name, "r+") as f:
                f["fast"][0] = f["disk"][1]
    """)
    for name in ("mixed.h5", "both.h5"):
        with h5py.File(site.path / name) as f:
            assert np.array_equal(f["disk"], FIELD) and f["fast"][:3, 0].tolist() == [300, 300, 600]


@pytest.mark.parametrize("mode", ["memory", "shallow"])
def test_a_dataset_that_is_replaced_again_and_again_is_held_once(site, mode):
    program = """
import hetstage
stage = hetstage.connect()
with h5py.File("r.h5", "w") as f:
    f.create_dataset("u", data=field)
    for _ in range(20):
        del f["u"]
        f.create_dataset("u", data=field)
    f["u"][0]  # The read waits for the last write to be staged.
    assert len([name for name in stage.variables() if name != "r.h5/."]) == 1
with h5py.File("r.h5", "r+") as f:
    f["u"][0] = 0
    del f["u"]
    f["u"] = field + 1
    f["u"][0] = field[0] + 1
"""
    site.run(MAKE_FIELD + program, patterns=[f"*.h5={mode}"])
    assert np.array_equal(site.stage.get("r.h5/u", 1), FIELD + 1)
    assert site.stage.variables() == ["r.h5", "r.h5/u"]
