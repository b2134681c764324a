"""Names, attributes, descriptions and deletion."""

import math
import socket

import numpy as np
import pytest
from stage.arrays import assert_same, fresh_name, ramp
from stage.harness import until_waits
from stage.plans import put_half, put_steps, value

import hetstage as hs


def test_names_are_any_printable_text_and_are_listed_sorted(stage):
    names = ["u", "U", "../up", "a b", "温度", "'\"%s{}", "x" * 255, "*"]
    for number, name in enumerate(names):
        stage.put(name, number)
    assert stage.variables() == sorted(names)
    assert [stage.get(name) for name in names] == list(range(len(names)))
    stage.delete("*")
    assert stage.variables() == sorted(names[:-1])


def test_info_describes_the_step_and_the_blocks_that_show(shared):
    name, rows = fresh_name(), [(slice(*span), slice(0, 3)) for span in [(0, 1), (2, 4), (0, 2)]]
    for box in rows[:2]:
        shared.put(name, np.ones((4, 3), "f4")[box], 2, box=box, shape=(4, 3))
    hosts = [socket.gethostname()] * 2
    assert shared.info(name, 2) == hs.StepInfo((4, 3), np.dtype("f4"), {}, rows[:2], False, hosts)
    shared.put(name, np.ones((2, 3), "f4"), 2, box=rows[2], shape=(4, 3))
    assert shared.info(name, 2) == hs.StepInfo((4, 3), np.dtype("f4"), {}, rows[1:], True, hosts)
    with pytest.raises(hs.MissingData, match="step 0"):
        shared.info(name)


def test_attrs_come_back_as_json_would_give_them(shared):
    plain = {"dims": ["y", "x"], "big": 2**80, "é": {"\n": [None, True, 0.1, math.inf], "": ""}}
    numpy = {"dt": np.float32(0.5), "origin": np.eye(2, dtype=int), "pair": (1, np.True_)}
    shared.put(name := fresh_name(), ramp(2, 2), attrs=plain | numpy)
    converted = {"dt": 0.5, "origin": [[1, 0], [0, 1]], "pair": [1, True]}
    assert shared.info(name).attrs == plain | converted


def test_attrs_belong_to_one_step_and_later_blocks_add_to_them(shared):
    name = fresh_name()
    put_half(shared, 0, 0, name, attrs={"t": 1, "unit": "K"})
    put_half(shared, 0, 1, name, attrs={"t": 2, "long": "x" * 900_000})
    put_half(shared, 0, 0, name, attrs={"t": 1, "unit": "K"})
    put_steps(shared, [1], name)
    assert shared.info(name).attrs == {"t": 1, "unit": "K", "long": "x" * 900_000}
    assert shared.info(name, 1).attrs == {}


def test_latest_is_the_newest_complete_step(shared):
    name = fresh_name()
    assert shared.latest(name) is None
    put_steps(shared, [5, 2], name)
    put_half(shared, 7, 0, name)
    assert shared.latest(name) == 5
    shared.delete(name, 5)
    assert shared.latest(name) == 2


def test_a_deleted_step_is_missing_until_it_is_put_again(shared):
    name = fresh_name()
    put_steps(shared, range(3), name)
    shared.delete(name, 1)
    for call in shared.get, shared.view, shared.info:
        with pytest.raises(hs.MissingData, match="deleted") as raised:
            call(name, 1)
    assert isinstance(raised.value, LookupError)
    assert_same(shared.get(name, 2), value(2))
    shared.delete(name)
    assert name not in shared.variables()
    shared.put(name, "another dtype", 1)
    assert shared.get(name, 1) == "another dtype"


def test_deleting_a_step_ends_the_waits_for_it(service, stage, control):
    put_half(stage, 0, 0)
    future = stage.get_async("u")
    until_waits(control(service))
    stage.delete("u")
    with pytest.raises(hs.MissingData, match="deleted"):
        future.result()


def test_deleting_a_name_that_was_never_put_raises(shared):
    with pytest.raises(hs.MissingData, match="'typo'"):
        shared.delete("typo")


@pytest.mark.parametrize("shape", [(), (7,), (3, 5, 7), (2, 100), (1, 1), (0, 4)], ids=str)
def test_decompose_gives_each_element_to_one_part(shape):
    for parts in range(1, 14):
        owners = np.zeros(shape, int)
        for index in range(parts):
            owners[hs.decompose(shape, parts, index)] += 1
        assert (owners == (1 if shape else parts)).all()


def test_decompose_makes_cubes_in_c_order():
    assert hs.decompose((8, 8, 8), 8, 1) == np.s_[0:4, 0:4, 4:8]
    assert hs.decompose((4, 16), 4, 3) == np.s_[0:4, 12:16]


def test_a_put_that_is_taken_back_leaves_a_deleted_step_deleted(shared):
    shared.put(name := fresh_name(), 1)
    shared.delete(name)
    with pytest.raises(KeyError), shared.reserve(name, dtype="f8", shape=4):
        raise KeyError
    with pytest.raises(hs.MissingData, match="deleted"):
        shared.get(name)
