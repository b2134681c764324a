"""A workflow's HDF5 files give what a disk would, or the run fails."""

import signal

import h5py
import netCDF4
import pytest
from hdf5.workflows.pairs import pair, warnings
from persistent.services import Service


def on_disk(path):
    with h5py.File(path) as file:
        return int(file["g/u"][-1])


@pytest.mark.parametrize(
    ("mode", "reader"),
    [("memory", "")]
    + [
        pytest.param(*case, marks=pytest.mark.full)
        for case in [("memory", "after: sim"), ("both", "")]
    ],
)
def test_a_series_that_is_renamed_into_place_is_a_stream(flow, mode, reader):
    flow.programs(
        sim="""
        for n in range(6):
            write("tmp.h5", n)
            os.replace("tmp.h5", f"out{n}.h5")
        write("out6.h5.tmp", 6)
        os.replace("out6.h5.tmp", "out6.h5")
        """,
        ana="""
        assert [read(f"out{n}.h5") for n in range(7)] == list(range(7))
        assert read("mesh.h5") == 9
        """,
    )
    leave_on_disk(flow.path / "mesh.h5", 9)
    assert warnings(flow.run(pair("*.h5", mode, reader=reader, data="queue: 2")).summary) == []
    assert (flow.path / "out0.h5").exists() == (mode == "both")


def leave_on_disk(path, value):
    with h5py.File(path, "w") as file:
        file["g/u"] = [value]


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.full)])
def test_an_input_in_the_pattern_is_read_while_the_writer_runs(flow, ranks):
    flow.programs(
        sim="""
        for n in range(6):
            write(f"plt{n}.h5", n)
        until("read")
        """,
        ana="""
        assert [read("mesh.h5") for _ in range(2)] == [9, 9]
        assert [read(f"plt{n}.h5") for n in range(6)] == list(range(6))
        mark("read")
        """,
    )
    leave_on_disk(flow.path / "mesh.h5", 9)
    flow.run(pair("*.h5", reader=f"ranks: {ranks}", data="queue: 2"))


@pytest.mark.full
def test_a_cycle_starts_from_the_file_on_disk(flow):
    flow.programs(
        sim="for step in stage.steps('x'): write('state.h5', stage.get('x', step))",
        ana="""
        for step in range(3):
            stage.put("x", np.array(read("state.h5") + 1), step)
        assert read("state.h5") == 13
        """,
    )
    leave_on_disk(flow.path / "state.h5", 10)
    flow.run(pair("state.h5", writer="reads: [x]", reader="writes: [x]"))


@pytest.mark.full
@pytest.mark.parametrize(
    "rewrite", ["write('last.h5', 1)", "write('tmp', 1); os.replace('tmp', 'last.h5')"]
)
def test_an_old_output_that_was_taken_for_an_input_fails_the_run(flow, rewrite):
    flow.programs(
        sim=f"[write(f'plt{{n}}.h5', n) for n in range(3)]; until('read'); {rewrite}",
        ana="read('last.h5'); mark('read')",
    )
    leave_on_disk(flow.path / "last.h5", 0)
    assert "given the old 'last.h5'" in flow.run(pair("*.h5", data="queue: 1"), status=1).err


@pytest.mark.full
def test_a_second_run_takes_no_old_output_for_an_input(flow):
    flow.programs(
        sim="for n in range(6): write(f'plt{n}.h5', 1)",
        ana="until(lambda: waits('is full')); assert read('plt5.h5') == 1",
    )
    for n in range(6):
        leave_on_disk(flow.path / f"plt{n}.h5", 0)
    flow.run(pair(mode="both", data="queue: 1"))


@pytest.mark.full
def test_one_name_that_is_renamed_into_place_is_a_stream(flow):
    flow.programs(
        sim="""
        for n in range(9):
            write("tmp.h5", n)
            os.replace("tmp.h5", "out.h5")
        """,
        ana="""
        assert [read("out.h5") for n in range(9)] == list(range(9))
        failure(FileNotFoundError, read, "out.h5")
        """,
    )
    flow.run(pair("*.h5", data="queue: 1"))


def test_rotating_checkpoints_outlast_a_crash_and_the_run(flow):
    flow.programs(
        sim="""
        import shutil
        first = read("chk.h5") if os.path.exists("chk.h5") else 0
        print("from", first)
        for step in range(first + 1, first + 8):
            if (step, attempt) == (4, 0):
                file = h5py.File("tmp.h5", "w")
                os._exit(3)
            write("tmp.h5", step)
            if step > 1:
                os.replace("chk.h5", "chk.bak")
            os.replace("tmp.h5", "chk.h5")
        shutil.copy("chk.h5", "copy.h5")
        """
    )
    run = flow.run("""
        tasks: {sim: {command: python sim.py, writes: ["*.h5"], restarts: 1}}
        data: {"*.h5": {hdf5: memory, queue: 1}}
        """)
    assert run.lines("sim") == ["from 0", "from 3"]
    assert {path.name: on_disk(path) for path in flow.path.glob("[ct]*.*")} == {
        "chk.h5": 10,
        "chk.bak": 9,
        "copy.h5": 10,
    }


def test_files_that_nobody_has_read_reach_the_disk_also_when_the_run_fails(flow):
    flow.programs(
        sim="""
        for n in range(6):
            write(f"plt{n}.h5", n)
        os.remove("plt4.h5")
        mark("written")
        """,
        ana="""
        assert read("plt0.h5") == 0
        until("written")
        sys.exit(1)
        """,
    )
    (flow.path / "plt2.h5").write_text("of an earlier run")
    run = flow.run(pair(read="every: 2", data="queue: 9"), status=1)
    assert {path.name: on_disk(path) for path in flow.path.glob("plt*")} == {"plt2.h5": 2}
    assert "has opened 'plt2.h5' as last written, now on disk" in warnings(run.summary)[-1]


@pytest.mark.full
def test_an_interrupted_run_writes_out_a_file_that_netcdf_reads(flow):
    flow.programs(
        sim="""
        import netCDF4
        with netCDF4.Dataset("out.nc", "w") as file:
            file.createDimension("t", None)
            file.createVariable("u", "f8", "t", zlib=True)[:] = range(9)
        mark("written")
        time.sleep(99)
        """,
        ana="time.sleep(99)",
    )
    launcher = flow.launch(pair("out.nc"))
    flow.marked("written")
    launcher.send_signal(signal.SIGINT)
    assert flow.finish(launcher).summary["status"] == "interrupted"
    with netCDF4.Dataset(flow.path / "out.nc") as file:
        assert file["u"][:].tolist() == list(range(9))


@pytest.mark.parametrize(
    "names", ["d01.h5 d02.h5", pytest.param("a.h5 b.h5", marks=pytest.mark.full)]
)
def test_digits_in_names_decide_nothing(flow, names):
    flow.programs(
        sim=f"""
        for step in range(3):
            for name in {names.split()}:
                write(name, step)
            if step == 0:
                until(lambda: waits("waits for a new version of"))
        """,
        ana=f"assert [read({names.split()[0]!r}) for _ in range(3)] == [0, 1, 2]",
    )
    flow.run(pair("*.h5"))


@pytest.mark.full
def test_a_series_without_digits_may_be_opened_twice_and_holds_its_writer_back(flow):
    flow.programs(
        sim="for n, letter in enumerate('abcdefgh'): write(letter + '.h5', n)",
        ana="assert all(read(c + '.h5') == read(c + '.h5') == n for n, c in enumerate('abcdefgh'))",
    )
    summary = flow.run(pair("*.h5", data="queue: 1")).summary
    assert summary["stats"]["peak_resident_bytes"] < 5 * 800_000


@pytest.mark.full
def test_a_version_that_was_given_twice_in_error_fails_the_run(flow):
    flow.programs(
        sim="""
        for step in range(2):
            for name in "abcd":
                write(name + ".h5", step)
            until("read")
        """,
        ana="read('a.h5'), read('a.h5'), mark('read')",
    )
    assert "Raise the `queue` of '*.h5'" in flow.run(pair("*.h5", data="queue: 1"), status=1).err


@pytest.mark.parametrize(
    ("options", "got"),
    [
        ({}, None),
        ({"data": "ready: end"}, "1"),
        pytest.param({"read": "latest: true"}, "0", marks=pytest.mark.full),
    ],
    ids=["unawares", "ready", "latest"],
)
def test_no_reader_is_left_with_an_early_state_unawares(flow, options, got):
    flow.programs(
        sim="""
        write("out.h5", 0)
        until(lambda: os.path.exists("read") or waits("has `ready: end`"))
        with h5py.File("out.h5", "r+") as file:
            file["g/u"][:] = 1
        """,
        ana="print(read('out.h5')); mark('read')",
    )
    run = flow.run(pair("out.h5", **options), status=0 if got else 1)
    if got:
        assert run.lines("ana") == [got]
    else:
        assert "early state of 'out.h5'" in run.err and "`ready: end`" in run.err


@pytest.mark.full
def test_netcdf_waits_for_a_file_in_a_classic_format(flow):
    flow.programs(
        sim="""
        import netCDF4
        with netCDF4.Dataset("a.nc", "w", format="NETCDF3_64BIT_OFFSET") as file:
            file.createDimension("t", None)
            u = file.createVariable("u", "f8", "t")
            file.sync()
            mark("begun")
            until(lambda: waits("waits for the file 'a.nc'"))
            u[:] = range(5)
        """,
        ana="""
        import netCDF4
        until("begun")
        assert len(netCDF4.Dataset("a.nc")["u"]) == 5
        """,
    )
    flow.run(pair("a.nc"))


@pytest.mark.full
def test_a_reader_that_looks_at_the_path_first_is_told_of_after(flow):
    flow.programs(sim="time.sleep(99)", ana="os.stat('plt0.h5')")
    assert "Give the task `after: [sim]`" in warnings(flow.run(pair(), status=1).summary)[-1]


def test_a_copy_reaches_the_disk_with_its_original_or_fails_the_run(flow):
    flow.programs(
        sim="""
        import shutil
        os.mkdir("kept")
        for step in range(2):
            write("chk.h5", step)
            shutil.copy("chk.h5", f"kept/{step}.bak")
        write("tmp.h5", 2)
        os.link("tmp.h5", "last.h5")
        os.remove("tmp.h5")
        """
    )
    workflow = """
        tasks: {sim: {command: python sim.py, writes: ["*.h5"]}}
        data: {"*.h5": {hdf5: memory}}
        """
    assert "kept/0.bak'. Set `hdf5: both`" in flow.run(workflow, status=1).err
    left = [*flow.path.glob("*.h5"), *flow.path.glob("kept/*")]
    assert {path.name: on_disk(path) for path in left} == {"chk.h5": 1, "1.bak": 1, "last.h5": 2}


@pytest.mark.full
@pytest.mark.parametrize("program", ["assert read('chk.h5') == 2", "pass"], ids=["read", "unread"])
def test_a_rename_that_a_persistent_service_has_missed_stands(flow, request, program):
    request.addfinalizer(lambda: flow.hetstage("stop", "s", "--discard"))
    flow.is_distributed = True  # The service stays.
    flow.programs(
        sim=f"""
        if not os.path.exists("mended"):
            write("chk.h5", 1)
            write("tmp.h5", 2)
            with open("tmp.h5", "rb") as placeholder, open("hex", "w") as saved:
                saved.write(os.pread(placeholder.fileno(), 9999, 0).hex())
            sys.exit(1)
        assert glob.glob("*.h5") == ["chk.h5"]
        {program}
        """
    )
    workflow = """
        tasks: {sim: {command: python sim.py, writes: ["*.h5"]}}
        data: {"*.h5": {hdf5: memory}}
        staging: {service: s}
        """
    flow.run(workflow, status=1)
    assert flow.hetstage("stop", "s").status == 0
    # The folder as a crash leaves it, just after the program has renamed tmp.h5.
    (flow.path / "tmp.h5").unlink()
    (flow.path / "chk.h5").write_bytes(bytes.fromhex((flow.path / "hex").read_text()))
    flow.write("mended", "")
    run = flow.hetstage("run", "--resume", "run")
    assert run.status == 0, run.err
    assert {path.name: on_disk(path) for path in flow.path.glob("*.h5")} == {"chk.h5": 2}


@pytest.mark.full
@pytest.mark.parametrize("copy", ["shutil.copy(name, far)", "os.system(f'cp {name} {far}')"])
def test_a_copy_in_a_far_folder_reaches_the_disk_or_fails_the_run(flow, tmp_path_factory, copy):
    far = tmp_path_factory.mktemp("far")
    flow.programs(
        sim=f"""
        import shutil
        far = {str(far)!r}
        for value, name in enumerate(["read.h5", "unread.h5"]):
            write(name, value)
            {copy}
        """,
        ana="read('read.h5')",
    )
    assert f"lost: '{far}/read.h5'" in flow.run(pair("*.h5"), status=1).err
    assert {path.name: on_disk(path) for path in far.iterdir()} == {"unread.h5": 1}


@pytest.mark.full
def test_a_task_that_names_no_pattern_cannot_pack_a_placeholder(flow):
    flow.programs(sim="write('a.h5', 1)")
    workflow = """
        tasks:
          sim: {command: python sim.py, writes: [a.h5]}
          pack: {command: tar cf all.tar a.h5, after: sim}
        data: {a.h5: {hdf5: memory}}
        """
    assert "use the mode `both`" in flow.run(workflow, status=1).err
    assert on_disk(flow.path / "a.h5") == 1


def test_a_file_that_is_packed_and_removed_is_recovered_and_fails_the_run(flow):
    flow.programs(
        sim="""
        for value, name in enumerate(["a.h5", "b.h5", "c.h5"]):
            write(name, value)
        assert os.system("tar cf a.tar a.h5; cp b.h5 b.bak; rm a.h5 b.h5 c.h5") == 0
        """
    )
    workflow = """
        tasks: {sim: {command: python sim.py, writes: ["*.h5"]}}
        data: {"*.h5": {hdf5: memory}}
        """
    assert "a.h5.recovered1'. Set `hdf5: both`" in flow.run(workflow, status=1).err
    left = {path.name: on_disk(path) for path in flow.path.glob("?.[hb]*")}
    assert left == {"a.h5.recovered1": 0, "b.bak": 1}


@pytest.mark.full
@pytest.mark.parametrize(
    ("path", "rename"),
    [
        ("out.h5", "os.replace('new/out.h5', 'out.h5')"),
        ("out.h5", "assert os.system('mv new/out.h5 .') == 0"),
        ("d/out.h5", "n and os.rename('d', 'old'); os.rename('new/', 'd')"),
    ],
    ids=["python", "mv", "folder"],
)
def test_readers_get_a_file_that_is_renamed_while_the_service_is_down(flow, request, path, rename):
    service = Service(flow.path / "s")
    request.addfinalizer(service.destroy)
    service.start()
    flow.is_distributed = True  # The service stays.
    last = "old/out.h5" if path.startswith("d/") else path
    flow.programs(
        sim=f"""
        for n in range(2):
            os.makedirs("new", exist_ok=True)
            write("new/out.h5", n)
            mark("written")
            until("down")
            {rename}
        mark("done")
        """,
        ana=f"until('done'); assert [read({last!r}), read({path!r})] == [0, 1]",
    )
    launcher = flow.launch(pair("*.h5") + "staging: {service: s}")
    flow.marked("written")
    launcher.send_signal(signal.SIGSTOP)  # It would start the service again.
    service.kill()
    flow.write("down", "")
    flow.until((flow.path / path).exists)
    launcher.send_signal(signal.SIGCONT)
    run = flow.finish(launcher)
    assert run.status == 0 and "now on disk" not in run.err, run.err


@pytest.mark.parametrize("servers", [1, pytest.param(2, marks=pytest.mark.full)])
def test_a_later_reader_sees_what_a_task_that_names_no_pattern_has_done(flow, servers):
    flow.programs(
        sim="for n in range(9): write(f'{n}.h5', n)\nwrite('ordinary', 9)",
        first="assert read('0.h5') == 0",
        ana="""
        assert [read(f"{n}.h5") for n in (0, 1, 2)] == [1, 0, 9]
        failure(FileNotFoundError, read, "3.h5")
        """,
    )
    flow.write("tidy.sh", "mv 0.h5 t; mv 1.h5 0.h5; mv t 1.h5; mv ordinary 2.h5; rm 3.h5")
    flow.run(f"""
        tasks:
          sim: {{command: python sim.py, writes: ["*.h5"]}}
          first: {{command: python first.py, reads: ["*.h5"], after: [sim]}}
          tidy: {{command: sh tidy.sh, after: [first]}}
          ana: {{command: python ana.py, reads: ["*.h5"], after: [tidy]}}
        data: {{"*.h5": {{hdf5: memory}}}}
        staging: {{servers: {servers}}}
        """)
