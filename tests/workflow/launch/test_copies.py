"""Ensembles, sources and external variables, in real runs."""

import h5py
import numpy as np
import pytest

import hetstage as hs


def test_fan_out_n_to_n_and_fan_in(project):
    project.programs(
        sim="for step in range(3): stage.put('u', step, step)",
        scale="""
        assert sys.argv[1:] == [str(copy)] and copies == 2
        for step in stage.steps("u"):
            stage.put(f"v{copy}", stage.get("u", step) * (copy + 1), step)
        """,
        add="""
        total = sum(int(stage.get(f"v{copy}", step)) for step in stage.steps(f"v{copy}"))
        stage.put("totals", [total], box=np.s_[copy : copy + 1], shape=copies)
        print(total)
        """,
        report="print(stage.get('totals', timeout=0))",
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, writes: u}
          scale: {command: python scale.py $copy, copies: 2, reads: u, writes: v$copy}
          add: {command: python add.py, copies: 2, reads: v$copy, writes: totals, near: scale}
          report: {command: python report.py, reads: totals, after: add}
        data:
          v$copy: {queue: 1}
        """)
    assert [run.log(task) for task in ("add.0", "add.1", "report")] == ["3\n", "6\n", "[3 6]\n"]
    assert run.summary["tasks"]["add.1"]["ensemble"] == "add"
    assert run.summary["variables"]["v1"]["readers"]["add.1"]["queue"] == 1


def test_a_shared_step_goes_to_one_copy_that_is_free(project):
    project.programs(
        sim="""
        stage.put("u", 0, 0)
        until("busy")
        for step in range(1, 8):
            stage.put("u", step, step)
        """,
        work="""
        for step in stage.steps("u"):
            print(stage.get("u", step))
            if step == 0:
                mark("busy")
                until("last")
            if step == 7:
                mark("last")
        """,
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, writes: u}
          work: {command: python work.py, copies: 2, reads: {u: {share: true}}}
        """)
    assert sorted(run.lines(f"work.{copy}") for copy in (0, 1)) == [["0"], list("1234567")]


def test_a_failed_copy_ends_the_run_and_is_named(project):
    run = project.run(
        """
        tasks:
          member:
            command: [sh, -c, 'echo I am $copy; [ $copy = 2 ] && exit 3; sleep 1000']
            copies: 10
            writes: u$copy
        """,
        status=1,
    )
    assert "First failure: task 'member.2' rank 0 exited with status 3" in run.err
    assert run.err.endswith("  | I am 2\nIts log: run/logs/member.2.log\n")
    assert "1 failed, 9 stopped" in run.out


ARRAYS = {
    "large": np.arange(300_000.0).reshape(3, -1),
    "fortran": np.asfortranarray(np.arange(300_000, dtype=">i4").reshape(-1, 5, 3)),
    "scalar": np.array(2.5, "f4"),
    "empty": np.zeros((0, 3), "u1"),
    "records": np.array([(1, [2.0, 3.0])], [("id", "i2"), ("x", "f8", 2)]),
}


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("h5", ["large"]),
        ("npy", ["fortran"]),
        *(pytest.param(kind, list(ARRAYS), marks=pytest.mark.full) for kind in ("h5", "npy")),
    ],
)
def test_a_source_is_staged_as_it_is_stored(project, kind, names):
    with h5py.File(project.path / "in.h5", "w") as file:
        for name in names:
            np.save(project.path / name, ARRAYS[name])
            file[name] = ARRAYS[name]
            file[name].attrs.update(dx=0.5, unit=np.bytes_("m"), link=file.ref, dims="wrong")
    project.programs(
        read="""
        for name in sys.argv[1:]:
            np.testing.assert_array_equal(stage.get(name), np.load(f"{name}.npy"), strict=True)
        info = stage.info(sys.argv[1])
        print(list(stage.steps(sys.argv[1])), len(info.blocks) > 1, info.attrs)
        """
    )
    sources = {
        name: {"source": f"in.h5:/{name}" if kind == "h5" else f"{name}.npy"} for name in names
    }
    run = project.run(f"""
        staging: {{memory: 4MiB}}
        tasks: {{read: {{command: python read.py {" ".join(names)}, reads: {names}}}}}
        data: {sources}
        """)
    attrs = {"dx": 0.5, "unit": "m"} if kind == "h5" else {}
    assert run.lines("read") == [f"[0] True {attrs}"]


def test_an_external_variable_comes_from_outside(project):
    project.programs(read="mark('up'); print([int(stage.get('u', s)) for s in stage.steps('u')])")
    process = project.launch("""
        tasks: {read: {command: python read.py, reads: u}}
        data: {u: {external: true, queue: 1}}
        """)
    project.marked("up")
    with hs.connect(project.path / "run") as stage:
        for step in range(3):
            stage.put("u", 10 * step, step)
    run = project.finish(process)
    assert (run.status, run.lines("read")) == (0, ["[0, 10, 20]"])


@pytest.mark.full
def test_a_restarted_copy_takes_up_the_shared_step_that_it_had(project):
    project.programs(
        sim="for step in range(12): stage.put('u', step, step)",
        work="""
        for step in stage.steps("u"):
            time.sleep(2 * (step == 0))  # Longer than a silent rank is waited for.
            if step == 5 and not os.path.exists("failed"):
                mark("failed")
                sys.exit(1)
            stage.put("squares", stage.get("u", step) ** 2, step)
        """,
        collect="print([int(stage.get('squares', step)) for step in stage.steps('squares')])",
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, writes: u}
          work:
            command: python work.py
            copies: 3
            restarts: 1
            reads: {u: {share: true}}
            writes: squares
          collect: {command: python collect.py, reads: squares}
        """)
    assert run.lines("collect") == [str([step**2 for step in range(12)])]
