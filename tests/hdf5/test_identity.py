"""Under `exec`, a path is only a name: what is at it decides which data an open gets."""

import subprocess
import tempfile

import h5py
import pytest
from hdf5.programs import Site, finish
from persistent.services import Service
from stage.harness import until

import hetstage as hs

HELPERS = """
import shutil
def write(name, value):
    with h5py.File(name, "w") as file:
        file.create_dataset("u", data=np.full(20_000, value), maxshape=(None,))
def read(name):
    with h5py.File(name) as file:
        return np.unique(file["u"]).tolist()
def append(name, value):
    with h5py.File(name, "r+") as file:
        file["u"].resize(len(file["u"]) + 10, 0)
        file["u"][-10:] = value
"""


def test_files_of_one_name_in_two_folders_differ(site, cleanup):
    cases = []
    for name in "ab":
        (site.path / name).mkdir()
        cases.append(Site(site.path / name, site.address, cleanup))
    program = "f = h5py.File('out.h5', 'w'); f['u'] = np.full({}); print(flush=True); input()"
    writers = [
        case.start(program.format(data))
        for case, data in zip(cases, ["9000, 1", "9999, 2."], strict=True)
    ]
    for writer in writers:
        assert writer.stdout.readline() == "\n"
    for writer in writers:
        print(file=writer.stdin)
        finish(writer)
    cases[1].run(HELPERS + "assert (read('../a/out.h5'), read('out.h5')) == ([1], [2])")


@pytest.mark.parametrize("mode", ["memory", pytest.param("both", marks=pytest.mark.full)])
def test_renames_carry_the_data_and_removal_frees_it(site, mode):
    site.run(
        HELPERS
        + """
os.mkdir("d")
for step in range(12):
    write("d/tmp.h5", step)
    if step:
        os.replace("d/chk.h5", "d/chk.old")
    os.replace("d/tmp.h5", "d/chk.h5")
with raises(RuntimeError), h5py.File("d/tmp.h5", "w"):
    raise RuntimeError("diverged")
os.rename("d", "e")
append("e/chk.h5", 99)
assert (read("e/chk.h5"), read("e/chk.old")) == ([11, 99], [10])
with raises(FileNotFoundError):
    read("d/chk.h5")
""",
        patterns=[f"*.h5={mode}"],
        wait=0,
    )
    until(lambda: site.stage.stats()["resident_bytes"] < 2.9 * 160_000)
    subprocess.run(["rm", "-r", site.path / "e"], check=True)
    until(lambda: site.stage.variables() == [])


def test_a_copy_is_right_or_an_error_and_a_removed_file_is_gone(site):
    site.run(
        HELPERS
        + """
write("a.h5", 1)
for name in ("changed.h5", "stale.h5"):
    shutil.copy("a.h5", name)
append("changed.h5", 2)
assert (read("a.h5"), read("stale.h5"), read("changed.h5")) == ([1], [1], [1, 2])
append("a.h5", 3)
assert (read("a.h5"), read("changed.h5")) == ([1, 3], [1, 2])
for mode in ("r", "r+", "a"):
    with raises(OSError, match="only a placeholder is there"):
        h5py.File("stale.h5", mode)
for mode in "ax":
    os.remove("a.h5")
    with raises(FileNotFoundError):
        read("a.h5")
    with h5py.File("a.h5", mode) as file:
        assert list(file) == []
        file["u"] = 5
""",
        wait=0,
    )


def test_another_service_refuses_a_placeholder_and_reads_ordinary_files(site, cleanup):
    with h5py.File(site.path / "mesh.h5", "w") as file:
        file["u"] = [7]
    site.run(HELPERS + "write('a.h5', 1)")
    other = Site(site.path, cleanup.enter_context(hs.serve(memory="16MiB")).address, cleanup)
    other.run(
        HELPERS
        + """
write("b.h5", 2)
os.rename("a.h5", "kept.h5")
write("a.h5", 3)
with raises(OSError, match="from another service"):
    read("kept.h5")
assert (read("a.h5"), read("mesh.h5")) == ([3], [7])
"""
    )


def test_a_waiting_reader_gets_what_is_renamed_into_place(site):
    reader = site.start(
        HELPERS + "for n in range(2): print(flush=True); assert read(f'out{n}.h5') == [n]"
    )
    writer = site.start(
        HELPERS
        + """
for n, name in enumerate(["tmp.h5", "out1.h5.tmp"]):
    write(name, n)
    input()
    os.rename(name, f"out{n}.h5")
"""
    )
    for _ in range(2):
        assert reader.stdout.readline() == "\n"
        print(file=writer.stdin, flush=True)
    finish(writer)
    finish(reader)


def test_a_killed_writer_leaves_the_last_good_file(site):
    killed = "f = h5py.File('chk.h5', 'r+'); g = h5py.File('tmp.h5', 'w'); f['u'][:] = 2\n"
    site.run(
        HELPERS + "write('tmp.h5', 1); os.rename('tmp.h5', 'chk.h5')\n" + killed + "os._exit(3)", 3
    )
    site.run(
        HELPERS + "assert read('chk.h5') == [1]; write('tmp.h5', 4); assert read('tmp.h5') == [4]"
    )


@pytest.mark.full
def test_files_and_their_moves_outlast_the_service(tmp_path, cleanup):
    service = Service(tmp_path / "stage")
    cleanup.callback(service.destroy)
    service.start()
    site = Site(tmp_path, service.path, cleanup)
    site.run(HELPERS + "write('a.h5', 1); write('b.h5', 2)")
    site.stage.close()
    service.stop()
    (tmp_path / "a.h5").rename(tmp_path / "moved.h5")
    service.start()
    site = Site(tmp_path, service.path, cleanup)
    site.run(HELPERS + "write('a.h5', 3); assert [*map(read, ['moved.h5', 'b.h5'])] == [[1], [2]]")
    (tmp_path / "b.h5").unlink()
    until(lambda: "b.h5" not in site.stage.variables())


@pytest.mark.parametrize("mode", ["memory", pytest.param("both", marks=pytest.mark.full)])
def test_a_path_may_change_while_its_file_is_open(site, mode):
    site.run(
        HELPERS
        + """
import tempfile
write("a.h5", 1)
with h5py.File("a.h5") as old:
    write("tmp.h5", 2)
    os.replace("tmp.h5", "a.h5")
    assert (read("a.h5"), old["u"][0]) == ([2], 1)
with h5py.File("a.h5") as old:
    os.remove("a.h5")
    write("a.h5", 3)
    assert (read("a.h5"), old["u"][0]) == ([3], 2)
with h5py.File("a.h5", "r+") as file:
    os.rename("a.h5", "b.h5")
    file["u"][:] = 4
for flushes in range(2):
    name = tempfile.mkstemp(".h5", dir=".")[1]
    with h5py.File(name, "w") as file:
        file["u"] = np.full(20_000, 5)
        os.replace(name, "c.h5")
        if flushes:
            file.flush()
        file["u"][:] = 6 + flushes
    assert (read("c.h5"), os.stat("c.h5").st_mode & 0o777) == ([6 + flushes], 0o600)
assert (sorted(glob.glob("*.h5")), read("b.h5")) == (["b.h5", "c.h5"], [4])
os.mkdir("d")
with h5py.File("d/a.h5", "w") as file:
    file["u"] = np.full(20_000, 8)
    os.rename("d", "e")
    os.mkdir("d")
assert (os.listdir("d"), read("e/a.h5")) == ([], [8])
""",
        patterns=[f"*.h5={mode}"],
        wait=0,
    )


def test_a_placeholder_does_not_leave_its_file_system(site, cleanup):
    other = cleanup.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
    site.run(
        HELPERS
        + f"""
import subprocess
write("a.h5", 1)
moved = subprocess.run(["mv", "a.h5", {other!r}], capture_output=True, text=True)
assert moved.returncode and "use the mode `both`" in moved.stderr
with raises(PermissionError):
    shutil.move("a.h5", {other!r})
assert read("a.h5") == [1]
os.remove("a.h5")
with raises(FileNotFoundError):  # It does not wait for a file that it has written itself.
    read("a.h5")
write("a.ordinary", 2)
assert read(shutil.move("a.ordinary", {other!r})) == [2]
"""
    )


def test_the_data_of_a_placeholder_that_is_copied_and_removed_stays_for_the_copy(site, cleanup):
    other = cleanup.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
    site.run(
        HELPERS
        + """
os.mkdir("d")
for value, name in enumerate(["packed.h5", "moved.h5", "d/a.h5", "sniffed.h5", "touched.h5"]):
    write(name, value)
write("overwritten.h5", 5)
assert os.system("echo text >overwritten.h5; cat overwritten.h5; rm overwritten.h5") == 0
open("sniffed.h5", "rb").read(8)
read("sniffed.h5")
"""
    )
    # None of these programs is under `exec`.
    away = f"tar cf all.tar packed.h5; mv moved.h5 d {other}; touch touched.h5; rm *.h5"
    subprocess.run(away, shell=True, cwd=site.path, check=True)
    until(lambda: {"sniffed.h5", "touched.h5", "overwritten.h5"}.isdisjoint(site.stage.variables()))
    site.run(
        HELPERS
        + f"""
with raises(FileNotFoundError):
    read("packed.h5")
write("moved.h5", 9)
assert os.system("tar xf all.tar") == 0
append("{other}/moved.h5", 5)
assert [*map(read, ["packed.h5", "{other}/moved.h5", "{other}/d/a.h5"])] == [[0], [1, 5], [2]]
""",
        wait=0,
    )
    subprocess.run(f"rm -r *.h5 {other}/*", shell=True, cwd=site.path, check=True)
    until(lambda: site.stage.variables() == [])


@pytest.mark.parametrize("mode", ["memory", pytest.param("both", marks=pytest.mark.full)])
def test_a_file_is_created_at_the_target_of_a_link(site, mode):
    (site.path / "scratch").mkdir()
    (site.path / "out.h5").symlink_to("scratch/real.h5")
    program = "write('out.h5', 1); assert read('scratch/real.h5') == read('out.h5') == [1]"
    site.run(HELPERS + program, patterns=[f"*.h5={mode}"], wait=0)
    assert (site.path / "out.h5").is_symlink()


def test_no_hard_link_is_left_with_an_old_state(site):
    site.run(
        HELPERS
        + """
write("a.h5", 1)
os.link("a.h5", "b.h5")
for mode in ("r+", "w"):
    with raises(OSError, match="other hard links"):
        h5py.File("b.h5", mode)
assert read("a.h5") == read("b.h5") == [1]
os.remove("a.h5")
append("b.h5", 2)
assert read("b.h5") == [1, 2]
write("old.ordinary", 3)
os.link("old.ordinary", "c.h5")
write("c.h5", 4)
assert read("old.ordinary") == read("c.h5") == [4]
""",
        wait=0,
    )


def test_a_placeholder_tells_its_format_and_cannot_be_packed(site, cleanup):
    other = cleanup.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
    site.run(
        HELPERS
        + f"""
import ctypes, subprocess, tarfile
os.mkdir("d")
write("d/a.h5", 1)
write("b.ordinary", 2)
assert open("d/a.h5", "rb").read(8) == open("b.ordinary", "rb").read()[:8]
for command in ["tar cf all.tar d", "gzip d/a.h5", "cksum d/a.h5", "sha256sum d/a.h5",
                "mv d {other}"]:
    done = subprocess.run(command.split(), capture_output=True, text=True)
    assert done.returncode and "use the mode `both`" in done.stderr, command
with raises(PermissionError), tarfile.open("all.tar", "w") as archive:
    archive.add("d")
if shutil.which("zip"):
    assert os.system("zip -m all.zip d/a.h5") != 0 and not glob.glob("*zi*")
assert read("d/a.h5") == [1]
# CDO is linked with HDF5, and reads a small file whole to test its format.
ctypes.CDLL(h5py.h5.__file__, ctypes.RTLD_GLOBAL)
assert os.read(os.open("d/a.h5", os.O_RDONLY), os.path.getsize("d/a.h5"))[1:4] == b"HDF"
"""
    )


def test_an_open_waits_for_a_removed_file_only_while_its_writer_runs(site):
    site.run(HELPERS + "write('old.h5', 0); os.remove('old.h5'); write('a.h5', 1)")
    reader = site.start(
        HELPERS
        + """
os.system("rm a.h5")
with raises(FileNotFoundError):
    read("a.h5")
print(flush=True)
for value in range(3):  # This one was removed before the process started.
    assert read("old.h5") == [value]
    os.remove("old.h5")
with raises(FileNotFoundError):
    read("old.h5")
"""
    )
    assert reader.stdout.readline() == "\n"
    site.run(
        HELPERS
        + """
import time
for value in range(3):
    write("old.h5", value)
    while os.path.exists("old.h5"):
        time.sleep(0.01)
    time.sleep(0.05)
"""
    )
    finish(reader)
