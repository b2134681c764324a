"""Starting, finding and ending a service."""

import os
import select
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from control_groups import control_groups
from stage.harness import PATIENCE, until

import hetstage as hs
from hetstage.base.host import memory_limit
from hetstage.base.sizes import format_size, parse_size


def test_a_service_is_gone_after_close(service, stage, connect):
    stage.put("u", 1)
    service.close()
    service.close()
    assert service.poll() == 0
    for call in lambda: stage.get("u"), lambda: connect(service):
        with pytest.raises(hs.ServiceUnavailable):
            call()


def test_a_closed_stage_says_so_and_its_data_stays(service, connect):
    with connect(service) as stage:
        stage.put("u", 1)
    stage.close()
    with pytest.raises(hs.ServiceUnavailable, match="closed"):
        stage.get("u")
    assert connect(service).get("u") == 1


def test_a_service_ends_when_its_owner_is_killed_even_if_that_has_forked():
    program = (
        "import os, sys, hetstage as hs; service = hs.serve();"
        "os.fork() and print(service.pid, flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        server = os.pidfd_open(int(owner.stdout.readline()))
        owner.kill()
        assert select.select([server], [], [], PATIENCE)[0]
        os.close(server)


@pytest.mark.not_on("group", "relay", "tcp")
def test_a_client_at_a_dead_servers_folder_joins_the_next_one(serve, connect, tmp_path):
    folder = tmp_path / ("a long name, with spaces " * 8)
    dead = serve(directory=folder)
    os.kill(dead.pid, signal.SIGKILL)
    until(dead.poll)
    with pytest.raises(hs.ServiceUnavailable, match="has ended"):
        hs.connect(folder, timeout=0)
    with ThreadPoolExecutor() as pool:
        joining = pool.submit(hs.connect, folder, timeout=PATIENCE)
        connect(serve(directory=folder)).put("u", 7)
        with joining.result() as stage:
            assert stage.get("u") == 7


def test_connect_says_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.delenv("HETSTAGE_ADDRESS", raising=False)
    with pytest.raises(hs.ServiceUnavailable, match="HETSTAGE_ADDRESS"):
        hs.connect()
    with pytest.raises(hs.ServiceUnavailable, match="no service has run"):
        hs.connect(tmp_path, timeout=0)
    (tmp_path / "address").write_text("12 High Street\n")
    with pytest.raises(hs.ServiceUnavailable, match="not written by"):
        hs.connect(tmp_path)


@pytest.mark.deployments("lone")
def test_a_server_without_plugins_loads_no_numpy(service, stage):
    stage.put("u", [[1, 2], [3, 4]])
    assert stage.view("u", layout="F").tolist() == [[1, 2], [3, 4]]
    mapped = Path(f"/proc/{service.pid}/maps").read_text()
    assert "_engine" in mapped
    assert "numpy" not in mapped


def test_the_import_brings_nothing_heavy():
    program = "import sys, hetstage; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"mpi4py", "h5py", "yaml", "pydantic", "rich", "typer"} & set(modules)


@pytest.mark.parametrize(
    ("size", "size_bytes"),
    [
        *[(4096, 4096), (1e9, 10**9), ("100", 100), ("7 B", 7), ("2GiB", 2 << 30)],
        *[("1.5gb", 15 * 10**8), ("4G", 4 << 30), (" .5 MiB ", 1 << 19)],
    ],
)
def test_sizes_as_people_write_them(size, size_bytes):
    assert parse_size(size) == size_bytes
    assert parse_size(format_size(size_bytes)) == pytest.approx(size_bytes, rel=0.05)


@pytest.mark.parametrize("size", ["", "GiB", "-1GiB", "1,5GB", "2 iB", "9999PiB", 1.5, True, None])
def test_what_is_not_a_size(size):
    with pytest.raises((TypeError, ValueError), match="size"):
        parse_size(size)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": "4096\n", "job/step/memory.max": "max\n"}),
        ("3:cpu:/other\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "4096\n"}),
    ],
)
def test_the_default_memory_heeds_the_control_groups(tmp_path, membership, files):
    assert memory_limit(control_groups(tmp_path, membership, files)) == 4096


@pytest.mark.not_on("group", "relay")
def test_the_default_memory_is_a_quarter(serve, connect):
    assert connect(serve(memory=None)).stats()["memory_bytes"] == memory_limit() // 4
