"""Bad arguments raise ValueError or TypeError, say what is wrong, and change nothing."""

import pickle

import numpy as np
import pytest
from stage.arrays import assert_same, fresh_name, ramp

import hetstage as hs

BLOCK = np.zeros((2, 4))
WHERE = {"box": np.s_[:2], "shape": (3, 4)}

PUTS = [
    ({"name": 5}, TypeError, "name is a string"),
    ({"name": ""}, ValueError, "cannot name"),
    ({"name": "a\nb"}, ValueError, "cannot name"),
    ({"name": "x" * 256}, ValueError, "255"),
    ({"step": -1}, ValueError, "step is -1"),
    ({"step": 2**64}, ValueError, r"2\*\*60"),
    ({"step": 1.0}, TypeError, "integer"),
    ({"step": True}, TypeError, "integer"),
    ({"step": BLOCK, "data": 0}, TypeError, "step must be an integer"),
    ({"data": np.ma.masked_all((2, 4), "i4,f8")}, TypeError, "mask"),
    ({"data": BLOCK.astype("f4")}, ValueError, "dtype <f8, not <f4"),
    ({"data": BLOCK.astype(">f8")}, ValueError, "dtype"),
    ({"data": BLOCK.astype(object)}, TypeError, "no fixed size"),
    ({"data": np.ma.masked_all((2, 4))}, TypeError, "mask"),
    ({"data": [np.zeros(4), np.ma.masked_all(4)]}, TypeError, "mask"),
    ({"data": [[1.0], [2.0, 3.0]]}, ValueError, "inhomogeneous"),
    ({"data": np.zeros((1,) * 17)}, ValueError, "16"),
    ({"data": {}}, ValueError, "no fields"),
    ({"data": {1: BLOCK}}, TypeError, "cannot name a field"),
    ({"data": {"x": BLOCK, "y": np.broadcast_to(0.0, 2**28)}}, ValueError, "most is 2 GiB"),
    ({"data": BLOCK.T}, ValueError, r"block has shape \(4, 2\)"),
    ({"data": 0.0}, ValueError, "block has shape"),
    ({"box": None}, ValueError, "block has shape"),
    ({"box": np.s_[2:4]}, ValueError, "block has shape"),
    ({"box": np.s_[::2]}, ValueError, "cannot have a step"),
    ({"box": np.s_[:2, :, :]}, IndexError, "3 axes"),
    ({"box": np.s_[None, :2]}, ValueError, "None"),
    ({"box": [0, 1]}, TypeError, "cannot hold a list"),
    ({"box": np.s_[0.0:2.0]}, TypeError, "integer"),
    ({"shape": (4, 4)}, ValueError, r"shape \(3, 4\), not \(4, 4\)"),
    ({"shape": (-3, 4)}, ValueError, "shape"),
    ({"shape": (3.0, 4)}, TypeError, "integer"),
    ({"shape": None}, ValueError, "give its shape and others do not"),
    ({"shape": (2**59, 4), "step": 1}, ValueError, r"2\*\*60 bytes"),
    ({"shape": None, "box": np.s_[-2:], "step": 1}, ValueError, "Give the shape"),
    ({"attrs": ["t"]}, TypeError, "dict"),
    ({"attrs": {1: 2}}, TypeError, "keys"),
    ({"attrs": {"": 2}}, ValueError, "key of attrs"),
    ({"attrs": {"a\0b": 2}}, ValueError, "key of attrs"),
    ({"attrs": {"t": 1j}}, TypeError, "complex"),
    ({"attrs": {"dims": ["x"]}}, ValueError, "2 names"),
    ({"attrs": {"t": "x" * 2**20}}, ValueError, "1 MiB"),
    ({"timeout": -1}, ValueError, "timeout"),
    ({"timeout": float("nan")}, ValueError, "timeout"),
    ({"timeout": "1"}, TypeError, "timeout"),
]

GETS = [
    ({"step": None}, TypeError, "integer"),
    ({"box": 3}, IndexError, "out of bounds"),
    ({"box": -(2**70)}, IndexError, "out of bounds"),
    ({"box": np.s_[0, 0, 0]}, IndexError, "3 axes"),
    ({"box": np.s_[..., ...]}, IndexError, "ellipsis"),
    ({"box": np.s_[::0]}, ValueError, "zero"),
    ({"box": (None,) * 15}, ValueError, "16 dimensions"),
    ({"box": True}, TypeError, "bool"),
    ({"box": np.array([0, 1])}, TypeError, "ndarray"),
    ({"box": "0:2"}, TypeError, "np.s_"),
    ({"layout": "K"}, ValueError, "unknown"),
    ({"layout": (0, 0)}, ValueError, "once"),
    ({"layout": (0, 1, 2)}, ValueError, "axes"),
    ({"layout": 1}, TypeError, "memory order"),
    ({"field": 0}, TypeError, "field"),
    ({"out": np.ma.masked_all((3, 4))}, TypeError, "mask"),
    ({"out": np.zeros((4, 3))}, ValueError, r"\(3, 4\)"),
    ({"out": np.zeros((3, 4), "f4")}, TypeError, "nothing is cast"),
    ({"out": np.broadcast_to(0.0, (3, 4))}, ValueError, "read-only"),
    ({"out": [0.0] * 12}, TypeError, "NumPy array"),
    ({"halo": -1}, ValueError, "halo"),
    ({"halo": (1, 1, 1)}, ValueError, "halo"),
    ({"halo": 1, "box": np.s_[::2]}, ValueError, "step of 1"),
    ({"halo": 1, "periodic": 2}, IndexError, "axis 2"),
    ({"halo": 1, "periodic": (True, False)}, TypeError, "the axes"),
    ({"halo": 10**6, "periodic": True}, ValueError, "65536"),
]

RESERVATIONS = [
    ({"shape": None}, TypeError, "shape"),
    ({"dtype": object}, TypeError, "no fixed size"),
    ({"dtype": "S"}, TypeError, "no fixed size"),
    ({"dtype": "3f8"}, TypeError, "axes of its own"),
    ({"dtype": "f4"}, ValueError, "dtype"),
    ({"layout": "soa"}, ValueError, "memory order"),
    ({"layout": (0,)}, ValueError, "axes"),
    ({"box": 3}, IndexError, "out of bounds"),
    ({"shape": (2**40, 2**40), "step": 1}, ValueError, r"2\*\*60"),
]


def cases(table):
    ids = [f"{'-'.join(arguments)}-{number}" for number, (arguments, *_) in enumerate(table)]
    return pytest.mark.parametrize(("arguments", "kind", "message"), table, ids=ids)


@pytest.fixture
def name(shared):
    """Of a variable that the test must leave as it is."""
    shared.put(name := fresh_name(), ramp(3, 4), attrs={"t": 0})
    before = shared.variables(), shared.info(name), shared.stats()["resident_bytes"]
    yield name
    assert (shared.variables(), shared.info(name), shared.stats()["resident_bytes"]) == before
    assert shared.latest(name) == 0
    assert_same(shared.get(name), ramp(3, 4))


@cases(PUTS)
def test_put(shared, name, arguments, kind, message):
    with pytest.raises(kind, match=message) as raised:
        shared.put(**{"name": name, "data": BLOCK, "attrs": {"t": 1}, **WHERE, **arguments})
    assert isinstance(raised.value, ValueError | TypeError)


@cases(GETS)
def test_get(shared, name, arguments, kind, message):
    with pytest.raises(kind, match=message) as raised:
        shared.get(name, **arguments)
    assert isinstance(raised.value, ValueError | TypeError)
    assert not np.any(arguments.get("out", 0))


@cases(RESERVATIONS)
def test_reserve(shared, name, arguments, kind, message):
    arguments = {"dtype": "f8", "shape": (3, 4), **arguments}
    with pytest.raises(kind, match=message), shared.reserve(name, **arguments):
        pass


def test_the_other_calls(shared, name):
    for call, *arguments in [
        (shared.steps, []),
        (shared.steps, [name, 3]),
        (shared.latest, None),
        (shared.release, name, -1),
        (shared.delete, name, "0"),
        (shared.finish, ""),
        (shared.info, name, 0.5),
        (shared.put_rows, name, 1.0),
        (pickle.dumps, shared),
        (hs.connect, shared),
        (hs.decompose, (4, 4), 2, 2),
        (hs.decompose, (4, -4), 2, 0),
    ]:
        with pytest.raises((TypeError, ValueError)):
            call(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": "lots"}, "not a size"),
        ({"memory": 0}, "out of range"),
        ({"spill_limit": -1}, "out of range"),
        ({"policy": "fast"}, "rad, rasar, rasia, sahr"),
        ({"threads": 0}, "threads"),
        ({"kernels": "cuda"}, "cuda"),
        ({"silence": None}, "1 to 86400 seconds"),
        ({"plugins": ["nowhere.py"]}, "no plugin file"),
        ({"spill": "/dev/null/spill"}, "cannot write"),
    ],
    ids=str,
)
def test_serve(serve, options, message):
    with pytest.raises(ValueError, match=message):
        serve(**options)


@pytest.mark.deployments("lone")
def test_a_second_name_is_not_taken_for_latest(stage):
    with pytest.raises(TypeError, match=r"steps\(\['u', 'v'\]\)"):
        stage.steps("u", "v")
