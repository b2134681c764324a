"""Layouts that are Python functions, in the server and in the reader."""

import os
import subprocess
import sys

import numpy as np
import pytest
from stage.arrays import PADDED, assert_same, noise, put_tiled, ramp
from stage.harness import POLICIES, until, until_stats

import hetstage as hs

LAYOUTS = """
import os
import pathlib
import time

import numpy as np

import hetstage as hs


@hs.reorg("coarse")
def coarse(block):
    return block[::4, ::4].astype("f4")


@hs.reorg("negated")
def negated(block):
    block *= -1
    return block


@hs.reorg("total")
def total(block):
    return block["id"].sum()


@hs.reorg("place")
def place(block, box, shape):
    return np.array([[axis.start, axis.stop, n] for axis, n in zip(box, shape)])


@hs.reorg("pid")
def pid(block):
    return os.getpid()


@hs.reorg("broken")
def broken(block):
    block[...] = 0
    return 1 / 0


@hs.reorg("ragged")
def ragged(block):
    return {"not": "an array"}


@hs.reorg("gated")
def gated(block):
    here = pathlib.Path(__file__).parent
    (here / "begun").touch()
    while not (here / "open").exists():
        time.sleep(0.002)
    return block
"""


@pytest.fixture
def layouts(tmp_path):
    (tmp_path / "layouts.py").write_text(LAYOUTS)
    return tmp_path / "layouts.py"


@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_gives_the_result_of_the_function(serve, connect, layouts, policy):
    stage, rng = connect(serve(policy=policy, plugins=[layouts])), np.random.default_rng(0)
    for step in range(4):
        array = ramp(100, 120, start=step)
        put_tiled(rng, stage, "u", array, step)
        for box in ..., np.s_[10:50, 7:], np.s_[::-1, 3::5], np.s_[4:4], np.s_[None, 9]:
            expected = array[box][::4, ::4].astype("f4")
            got, seen = (f("u", step, box=box, layout="coarse") for f in (stage.get, stage.view))
            assert_same(got, expected)
            assert_same(seen, expected)
            assert got.flags.writeable and not seen.flags.writeable
            out = np.empty_like(expected, order="F")
            assert_same(stage.get("u", step, box=box, layout="coarse", out=out), expected)
        wrapped = stage.get("u", step, layout="negated", halo=2, periodic=True)
        assert_same(wrapped, -np.pad(array, 2, "wrap"))
        assert_same(stage.get("u", step), array)
        told = stage.get("u", step, box=np.s_[-10:, 5], layout="place")
        assert told.tolist() == [[90, 100, 100], [5, 6, 120]]
    stage.put("p", records := noise(rng, (50,), PADDED))
    assert_same(stage.get("p", layout="total"), records["id"].sum())


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.not_on("group", "relay")
def test_the_policy_places_the_plugin(serve, connect, layouts, policy):
    service = serve(policy=policy, plugins=layouts)
    stage, ahead = connect(service), policy in ("rasia", "sahr")
    stage.put("u", ramp(9))
    assert stage.get("u", layout="pid") == (service.pid if policy == "rasar" else os.getpid())
    stage.put("u", ramp(9), 1)
    until(lambda: stage.stats()["reorgs"] or not ahead)
    assert stage.get("u", 1, layout="pid") == (os.getpid() if policy == "rad" else service.pid)


@pytest.mark.not_on("group", "relay")
def test_results_are_cached_by_exact_box_until_their_source_changes(serve, connect, layouts):
    stage, array = connect(serve(policy="rasar", plugins=[layouts])), ramp(40, 40)
    stage.put("u", array)
    for box, reorgs in (np.s_[:20], 1), (np.s_[0:20, :], 1), (np.s_[1:19], 2):
        assert_same(stage.get("u", box=box, layout="negated"), -array[box])
        assert stage.stats()["reorgs"] == reorgs
    array[4] = 7
    stage.put("u", array[4], box=4, shape=array.shape)
    until_stats(stage, replica_bytes=0)
    assert_same(stage.get("u", box=np.s_[:20], layout="negated"), -array[:20])


@pytest.mark.parametrize("policy", ["rad", "rasar", "sahr"])
def test_a_plugin_that_raises_harms_nothing(serve, connect, layouts, policy):
    stage = connect(serve(policy=policy, plugins=[layouts]))
    for step in range(2):
        stage.put("u", ramp(9, 9), step)
        with pytest.raises(hs.PluginError, match=r"(?s)'u' step.*layouts.py.*1 / 0.*ZeroDivision"):
            stage.get("u", step, layout="broken")
        with pytest.raises(hs.PluginError, match="dtype object"):
            stage.get("u", step, layout="ragged")
        assert_same(stage.get("u", step, layout="negated"), -ramp(9, 9))


@pytest.mark.not_on("relay")
def test_a_slow_plugin_stalls_nobody_and_runs_once(serve, connect, layouts):
    service = serve(policy="rasar", plugins=[layouts])
    stage = connect(service)
    stage.put("u", ramp(90, 90))
    futures = [stage.get_async("u", layout="gated") for _ in range(3)]
    until(layouts.with_name("begun").exists)
    assert_same(stage.get("u", layout="F"), ramp(90, 90))
    stage.delete("u")
    stage.put("u", np.zeros((90, 90)))
    layouts.with_name("open").touch()
    for future in futures:
        assert_same(future.result(), ramp(90, 90))
    assert stage.stats()["reorgs"] == 2
    assert_same(stage.get("u", layout="gated"), np.zeros((90, 90)))


@pytest.mark.not_on("group", "relay")
def test_a_plugin_that_never_returns_does_not_keep_the_service(serve, connect, layouts):
    service = serve(policy="rasar", plugins=[layouts])
    stage = connect(service)
    stage.put("u", 1)
    future = stage.get_async("u", layout="gated")
    until(layouts.with_name("begun").exists)
    service.close()
    with pytest.raises(hs.ServiceUnavailable):
        future.result()
    assert service.poll() == 0


def test_the_readers_own_definition_runs_in_the_reader(serve, connect, layouts, fork):
    def program():
        hs.reorg("mine")(np.flip)
        hs.reorg("negated")(lambda block: block + 100)
        mine = connect(service)
        return [mine.get("u", layout=name).tolist() for name in ("mine", "negated")]

    service = serve(policy="rasar", plugins=[layouts])
    stage = connect(service)
    stage.put("u", [1, 2])
    assert stage.get("u", layout="negated").tolist() == [-1, -2]
    assert fork(program).result() == [[2, 1], [101, 102]]


@pytest.mark.not_on("group", "relay")
def test_a_plugin_that_only_the_service_can_load_runs_there(serve, connect, tmp_path):
    file = tmp_path / "picky.py"
    file.write_text(f"import os\nassert os.getpid() != {os.getpid()}\n{LAYOUTS}")
    service = serve(policy="rad", plugins=[file])
    stage = connect(service)
    stage.put("u", 1)
    assert stage.get("u", layout="pid") == service.pid


@pytest.mark.deployments("lone")
def test_a_result_goes_to_disk_if_blocks_fill_the_memory(serve, connect, tmp_path):
    file = tmp_path / "picky.py"
    file.write_text(f"import os\nassert os.getpid() != {os.getpid()}\n{LAYOUTS}")
    stage = connect(serve(memory="1MiB", spill=tmp_path, plugins=[file]))
    stage.put("u", array := ramp(1 << 17))
    assert_same(stage.get("u", layout="negated"), -array)
    stage.delete("u")
    until_stats(stage, spilled_bytes=0)


def test_an_unknown_layout_lists_those_that_there_are(serve, connect, layouts):
    known, other = connect(serve(plugins=[layouts])), connect(serve())
    known.put("u", ramp(4, 4))
    known.get("u", layout="coarse")
    with pytest.raises(ValueError, match=r"'corse' is unknown.*\"coarse\""):
        known.get("u", layout="corse")
    with pytest.raises(ValueError, match="'coarse' is unknown"):
        other.get("u", layout="coarse")


def test_installed_packages_give_plugins_but_the_services_files_come_first(
    serve, connect, layouts, tmp_path, monkeypatch
):
    site = tmp_path / "site"
    (site / "extra-1.dist-info").mkdir(parents=True)
    (site / "extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    (site / "extra-1.dist-info/entry_points.txt").write_text(
        "[hetstage.reorgs]\ndoubled = extra:double\nnegated = extra:double\n"
        "all = extra_more\nlost = no_such_module\n"
    )
    (site / "extra.py").write_text("def double(block): return 2 * block")
    (site / "extra_more.py").write_text(
        "import hetstage as hs\nhs.reorg('tripled')(lambda block: 3 * block)"
    )
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    service = serve(policy="rasar", plugins=[layouts], log=tmp_path / "log")
    stage = connect(service)
    stage.put("u", 5)
    program = (
        "import sys, hetstage as hs; stage = hs.connect(sys.argv[1]);"
        "print(*(stage.get('u', layout=name) for name in ['doubled', 'tripled', 'negated']))"
    )
    command = [sys.executable, "-c", program, service.address]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["10", "15", "-5"]
    assert "no_such_module" in done.stderr
    assert stage.stats()["reorgs"] == 3


def test_a_faulty_plugin_file_stops_the_start_with_its_line(serve, layouts, tmp_path):
    (tmp_path / "faulty.py").write_text("x = 1\nundefined\n")
    with pytest.raises(hs.ServiceUnavailable, match=r"(?s)faulty.py\", line 2.*NameError"):
        serve(plugins=[tmp_path / "faulty.py"])
    (tmp_path / "twin.py").write_text(LAYOUTS)
    with pytest.raises(hs.ServiceUnavailable, match="both define 'coarse'"):
        serve(plugins=[layouts, tmp_path / "twin.py"])


@pytest.mark.parametrize("name", ["C", "F", "soa", "", "a\nb", len])
def test_a_plugin_needs_a_name_of_its_own(name):
    with pytest.raises((TypeError, ValueError), match="name"):
        hs.reorg(name)
