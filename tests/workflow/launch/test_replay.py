"""`--only` and `--replay`, and archives as sources."""

import shutil

import numpy as np
import pytest
import xarray as xr
from archives.writing import write
from workflow.jobs.test_sources import read

from hetstage.errors import WorkflowError
from hetstage.workflow.launch.replay import Selection
from hetstage.workflow.plan.loader import WorkflowFile

WORKFLOW = """
    params: {n: 3}
    tasks:
      sim: {command: python sim.py $n, writes: [u, v]}
      analysis:
        command: python analysis.py
        near: sim
        reads: {u: {when_full: drop, queue: 9}, gain: }
        writes: total
      between: {command: 'true', after: analysis}
      report: {command: 'true', reads: u, after: [sim, between]}
      other: {command: 'true', reads: v, copies: 2}
    data:
      u: {archive: %s}
      gain: {source: gain.npy}
    """


def first_run(project, archive):
    np.save(project.path / "gain.npy", 2)
    project.programs(
        sim="""
        for step in range(int(sys.argv[1])):
            stage.put("u", [step, 1], 10 * step, attrs={"time": step / 2, "note": None})
        """,
        analysis="""
        for step in stage.steps("u"):
            attrs = sorted(stage.info("u", step).attrs.items())
            print(step, stage.get("u", step) * stage.get("gain"), attrs)
        """,
    )
    lines = project.run(WORKFLOW % archive).lines("analysis")
    shutil.move(project.path / "run", project.path / "old")
    (project.path / "sim.py").unlink()
    return lines


@pytest.mark.parametrize(
    "archive", ["u.h5", pytest.param("{path: u.zarr, ranks: 2}", marks=pytest.mark.full)]
)
def test_a_replay_gives_local_blocks_as_they_were_listed(project, archive):
    project.programs(
        sim="""
        for number in range(3):
            with stage.step(number) as step:
                for index, rows in enumerate([[2, 0, 60_000], [], [1]][(rank + number) % 3]):
                    block = np.arange(3.0 * rows).reshape(rows, 3) + 10 * number + rank
                    step.put_block("rows", block, attrs={"level": index, "time": number / 2})
                    step.put_block("patches", block.T)
                    step.put_block("small", block[:2].T.astype("i2"))
                    step.put_block("values", index + rank)
        """,
        analysis="""
        import zlib
        for number in stage.steps(names := ["rows", "patches", "small", "values"]):
            print(zlib.crc32(stage.get("rows", number)), stage.get("values", number))
            for name in names:
                for b in stage.blocks(name, number):
                    data = stage.get(name, number, block=b)
                    print(b.task, b.rank, b.index, b.shape, b.box, b.attrs, zlib.crc32(data))
        """,
    )
    workflow = f"""
        tasks:
          sim: {{command: python sim.py, ranks: 3, writes: &all [rows, patches, small, values]}}
          analysis: {{command: python analysis.py, reads: *all}}
        data: {{rows: &kept {{archive: {archive}}}, patches: *kept, small: *kept, values: *kept}}
        """
    lines = project.run(workflow).lines("analysis")
    old = (project.path / "run").rename(project.path / "old")
    assert len(lines) == 3 * 17 and lines[4].startswith("sim 2 0 (1, 3)")
    assert project.run(workflow, "--only", "analysis", "--replay", "old").lines("analysis") == lines
    rows = xr.open_dataset(old, engine="hetstage").rows
    assert rows.shape == (3, 60_003, 3) and "hetstage_blocks" not in rows.attrs
    assert rows[0, [1, 2, -1], 0].values.tolist() == [3, 0, 2]


@pytest.mark.parametrize("archive", ["u.h5", pytest.param("u.zarr", marks=pytest.mark.full)])
def test_a_task_gets_from_a_replay_what_it_got_from_the_run(project, archive):
    lines = first_run(project, archive)
    run = project.run(WORKFLOW % archive, "--only", "analysis", "--replay", "old", "--set", "n=4")
    assert len(lines) == 3 and run.lines("analysis") == lines
    assert set(run.states) == {"analysis", "source.u", "source.gain"}
    assert run.err.count("the parameter n was '3' in the replayed run, and is now '4'") == 1

    def selected(*names, old="old", new="new"):
        select = Selection(names, old and project.path / old, pytest.fail)
        return WorkflowFile(project.path, select=select).resolve({}, project.path / new)

    assert selected("report").data["u"].source.preload
    both = selected("analysis", "report")
    assert both.tasks["report"].after == ["analysis"]
    assert both.tasks["analysis"].reads["u"].when_full is None
    for names, where, expected in [
        (["analysys"], {}, "Did you mean 'analysis'?"),
        ([], {}, "Name it with --only"),
        (["other"], {}, "Give 'v' an `archive`"),
        (["other.1"], {}, "Write --only other"),
        (["sim"], {}, "nothing to replay"),
        (["analysis"], {"old": None}, "Add --replay"),
        (["analysis"], {"old": "."}, "no run's folder"),
        (["analysis"], {"new": "old"}, "another --run-dir"),
    ]:
        with pytest.raises(WorkflowError) as caught:
            selected(*names, **where)
        assert expected in str(caught.value)

    path = (project.path / "old" / archive).rename(project.path / archive)
    resolved = project.path / "old/workflow.resolved.yaml"
    resolved.write_text(resolved.read_text().replace(f"path: {archive}", f"path: {path}"))
    assert selected("analysis").data["u"].source.path == f"{path}:/u"
    kept = path.rename(f"{path}.old1")  # As a later run does.
    write(path, {0: np.zeros(2)})
    assert selected("analysis").data["u"].source.path == f"{kept}:/u"
    assert xr.open_dataset(project.path / "old", engine="hetstage").sizes["step"] == 3
    path = kept.rename(project.path / "elsewhere")
    with pytest.raises(WorkflowError, match="is not the one that this run wrote"):
        selected("analysis")

    assert list(read(f"{path}:/u", steps="step")) == [0, 10, 20]
    [(number, (array, attrs))] = read(f"{path}:/u/20").items()
    assert (number, array.tolist(), attrs) == (0, [2, 1], {"time": 1.0, "note": None})
    for name, expected in ("u", "Add `steps: step`"), ("u/5", "no step 5"), ("w", "no variable"):
        with pytest.raises(ValueError, match=expected):
            read(f"{path}:/{name}")
