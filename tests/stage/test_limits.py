"""The data's and the services' rows of docs/limits.md: each limit works, and one more does not."""

import json
import resource

import numpy as np
import pytest
from stage.arrays import assert_same, fresh_name, ramp
from stage.harness import MIB, until

import hetstage as hs
from hetstage.service._settings import make_settings


def nested(depth):
    return {"t": json.loads("[" * depth + "]" * depth)}


def attrs_of(size_bytes):
    return {"t": "x" * (size_bytes - len('{"t": ""}'))}


#: What a put is given for a count, the highest count, and what the next one's error says.
PUTS = {
    "dimensions": (lambda n: {"data": np.ones((1,) * n)}, 16, "most is 16"),
    "step": (lambda n: {"step": n}, 2**60, r"2\*\*60"),
    "name": (lambda n: {"name": "\N{FOX FACE}" * n}, 255, "255"),
    "key": (lambda n: {"attrs": {"\N{FOX FACE}" * n: 1}}, 255, "255"),
    "attrs": (lambda n: {"attrs": attrs_of(n)}, MIB, "1 MiB"),
    "nesting": (lambda n: {"attrs": nested(n)}, 200, "200 deep"),
}


@pytest.mark.parametrize(("arguments", "most", "message"), PUTS.values(), ids=PUTS)
def test_a_put(shared, arguments, most, message):
    put = {"name": fresh_name(), "data": ramp(3), "step": 0, "attrs": {}}
    with pytest.raises(ValueError, match=message):
        shared.put(**put | arguments(most + 1))
    assert shared.variables() == []
    shared.put(**(put := put | arguments(most)))
    shared.finish(put["name"])
    assert list(shared.steps(put["name"])) == [put["step"]]
    assert_same(shared.get(put["name"], put["step"], layout="F"), put["data"])
    assert shared.info(put["name"], put["step"]).attrs == put["attrs"]


def test_attrs_that_contain_themselves(shared):
    attrs = {}
    attrs["t"] = [attrs]
    with pytest.raises(ValueError, match="200 deep"):
        shared.put(fresh_name(), 1, attrs=attrs)


@pytest.mark.deployments("lone")
def test_the_deleted_steps_that_are_remembered(shared):
    name = fresh_name()
    for step in range(4097):
        shared.put(name, step, step)
    shared.delete(name)
    shared.put(name, 0, 0)
    shared.delete(name, 0)
    with pytest.raises(hs.MissingData, match="deleted"):
        shared.get(name, 1, timeout=0)
    with pytest.raises((hs.MissingData, hs.StageTimeout)) as raised:
        shared.get(name, 0, timeout=0)
    assert "deleted" not in str(raised.value)


def test_the_bytes_of_an_array(shared):
    name, last = fresh_name(), ramp(3)
    with pytest.raises(ValueError, match=r"2\*\*60 bytes"):
        shared.put(name, last, box=np.s_[-3:], shape=2**57 + 1)
    shared.put(name, last, box=np.s_[-3:], shape=2**57)
    assert_same(shared.get(name, box=np.s_[-3:]), last)


@pytest.mark.full
@pytest.mark.deployments("lone")
def test_the_pieces_of_a_halo(shared):
    shared.put(name := fresh_name(), ramp(2))
    with pytest.raises(ValueError, match="65536 pieces"):
        shared.get(name, halo=65535, periodic=True)
    got = shared.get(name, box=np.s_[:1], halo=65535, periodic=True)
    assert_same(got, np.pad(ramp(2), 65535, "wrap")[:-1])


@pytest.mark.full
def test_a_request(shared):
    def record(name_bytes):  # A request has a field's name twice.
        return np.ones(2, [("x" * name_bytes, "u1")])

    with pytest.raises(ValueError, match="larger than 16 MiB"):
        shared.put(name := fresh_name(), record(8 * MIB))
    shared.put(name, data := record(8 * MIB - 1024))
    assert np.array_equal(shared.get(name), data)


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.deployments("lone")
def test_a_reply(serve, connect):
    stage = connect(serve(memory="2GiB"))  # Attrs count against it.
    for block in range(1025):
        attrs = {"n": block} | attrs_of(MIB - 20)
        stage.put("u", [block], box=np.s_[block : block + 1], shape=1025, attrs=attrs)
    with pytest.raises(ValueError, match="over 1 GiB"):
        stage.info("u")
    assert_same(stage.get("u"), np.arange(1025))


@pytest.mark.deployments("lone", "tcp")
def test_the_clients_of_a_server(serve, connect, fork):
    def program():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        with serve() as service:
            first, *others = (connect(service) for _ in range(200 - 128 - 3))
            with pytest.raises(hs.ServiceUnavailable, match=r"69 clients.*ulimit -n"):
                connect(service)
            first.put("u", ramp(9000))
            assert_same(others[-1].get("u"), ramp(9000))
            others[0].close()
            assert until(lambda: has_room(service))

    def has_room(service):
        try:
            return connect(service).variables() == ["u"]
        except hs.ServiceUnavailable:
            return False

    fork(program).result()


@pytest.mark.parametrize(("option", "most"), [("servers", 4096), ("threads", 256)])
def test_the_options_of_a_service(tmp_path, option, most):
    assert getattr(make_settings(directory=tmp_path, **{option: most}), option) == most
    with pytest.raises(ValueError, match=f"1 to {most}"):
        hs.serve(**{option: most + 1})
