"""The calls of a stream's loop run no Python frame, and are ordinary methods all the same."""

import gc
import inspect
import pydoc
import sys
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hetstage as hs
from hetstage.client.identity import join

pytestmark = pytest.mark.deployments("lone")

GRID = np.arange(12.0).reshape(3, 4)


@contextmanager
def frames():
    """The names of the package's functions that run meanwhile."""
    names = []

    def note(frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("hetstage"):
            names.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        yield names
    finally:
        sys.setprofile(None)


def test_a_loop_runs_no_python_frame(shared):
    out, records = np.zeros((3, 4), order="F"), np.zeros(3, "i2,f8")
    steps = shared.steps(["u", "v"])

    def turn(k):
        shared.put("u", GRID[:2], step=k, box=np.s_[:2], shape=(3, 4))
        shared.put("u", GRID[2], k, box=2, shape=[3, 4], timeout=60)
        with shared.step(k, "v") as step:
            step.put("v", records, box=np.s_[0:3], shape=3)
        assert next(steps) == k
        assert shared.get("u", k, out=out) is out
        shared.get("v", step=k, out=records)
        return shared.get("u", k, box=np.s_[1:2, :], layout="F", halo=1, periodic=False)

    turn(0)  # It converts the dtypes.
    with frames() as names:
        widened = turn(1)
    assert names == []
    assert_array_equal(out, GRID)
    assert_array_equal(widened, GRID)
    assert widened.flags.f_contiguous


def test_a_call_inherits_nothing_from_the_one_before(shared):
    cube = np.arange(24).reshape(2, 3, 4)
    shared.put("noted", GRID, attrs={"t": 1})
    shared.put("u", cube)
    assert shared.info("u").attrs == {}
    shared.get("u", out=np.zeros((3, 2, 4), int).transpose(1, 0, 2))
    assert shared.get("u").flags.c_contiguous
    assert shared.get("u", box=np.s_[:1], halo=1, periodic=True).shape == (3, 5, 6)
    assert_array_equal(shared.get("u", box=np.s_[:1]), cube[:1])
    assert_array_equal(shared.get("u"), cube)


def test_they_have_signatures_and_help(shared):
    assert list(inspect.signature(shared.get).parameters)[:2] == ["name", "step"]
    assert inspect.signature(hs.Stage.put).parameters["borrow"].default is False
    for thing in shared.put, hs.Stage:
        text = pydoc.plain(pydoc.render_doc(thing))
        assert "name: str, data:" in text and "Copy a block into staging" in text


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["u"], {}, "missing 1 required positional argument: 'data'"),
        (["u", GRID, 0, None], {}, "positional arguments but 5 were given"),
        (["u", GRID, 0], {"step": 1}, "multiple values for argument 'step'"),
        (["u", GRID], {"shap": 1}, "unexpected keyword argument 'shap'"),
    ],
)
def test_a_wrong_call_gets_pythons_message(shared, arguments, options, message):
    with pytest.raises(TypeError, match=message):
        shared.put(*arguments, **options)


def test_a_subclass_sees_the_puts_of_a_step_and_is_collected(shared):
    class Doubling(hs.Stage):
        def put(self, name, data, step=0, **options):
            super().put(name, 2 * data, step, **options)

    stage = Doubling(join(shared.address, None, 60, False), None)
    with stage.step(0) as stage.last_step:
        stage.last_step.put("u", GRID)
    assert_array_equal(shared.get("u"), 2 * GRID)
    stage.loop = stage.steps("u")
    reference = weakref.ref(stage)
    del stage
    gc.collect()
    assert reference() is None


def test_renaming_the_fields_of_a_result_changes_no_later_call(shared):
    shared.put("p", np.zeros(2, [("x", "f4"), ("y", "f4")]))
    renamed = shared.get("p")
    renamed.dtype.names = "a", "b"
    shared.put("q", renamed)
    assert [shared.get(name).dtype.names for name in "pq"] == [("x", "y"), ("a", "b")]


def test_calls_keep_no_reference(shared):
    name, array, box = "".join(["lo", "ng"] * 9), GRID.copy(), np.s_[0:3, 0:4]

    def counts():
        return [sys.getrefcount(each) for each in (name, array, array.dtype, box, shared)]

    def turn(k):
        with shared.step(k, [name]) as step:
            step.put(name, array, box=box, shape=(3, 4))
        shared.get(name, k, box=box, out=array)
        shared.get(name, next(shared.steps(name, latest=True)))
        with pytest.raises(ValueError, match="out has shape"):
            shared.get(name, k, box=box, out=array[:1])

    turn(0)
    gc.collect()
    before = counts()
    for k in range(1, 20):
        turn(k)
    gc.collect()
    assert counts() == before
