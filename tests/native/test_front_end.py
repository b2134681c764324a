"""Python and C agree on what they are given. test_fortran.py runs the same table."""

import json

import numpy as np
from native import abi
from native.abi import Array, Refused, call, made
from native.inputs import BYTES, check_outcomes, encoded, in_python


def test_the_table_in_python(stage):
    check_outcomes(stage, lambda cases: [in_python(stage, case) for case in cases])


def test_the_table_in_c(stage, c):
    def in_c(case):
        def array(memory):
            dtype, data = encoded(case.dtype), memory.ctypes.data
            return Array(ndim=1, dtype=dtype, data=data, shape=[case.count])

        name, when, start = encoded(case.name), (case.step, case.timeout), [case.start]
        try:
            c.put(
                name,
                array(BYTES),
                *when,
                start=start,
                global_shape=[case.shape],
                attrs=encoded(case.attrs),
            )
        except Refused as error:
            return str(error).partition(":")[0]
        c.get(name, array(out := np.zeros_like(BYTES)), *when, start=start)
        assert list(out[: case.count]) == list(BYTES[: case.count])

    check_outcomes(stage, lambda cases: list(map(in_c, cases)))


def test_both_merge_the_attrs_of_a_step_alike(stage, c):
    for row, attrs in enumerate([{"dims": ["y", "x"], "t": 1}, {"t": 2, "dims": ["dim_0", "x"]}]):
        stage.put("u", np.zeros(3), box=row, shape=(2, 3), attrs=attrs)
    info = abi.Info.from_address(made("info", c.handle, "u", 0, 0).value)
    assert json.loads(info.attrs) == stage.info("u").attrs == {"dims": ["y", "x"], "t": 2}
    call("info_free", info)
