"""A persistent service, and the ways in which a test starts, uses and kills it."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from socket import gethostname

import numpy as np
from stage.harness import abort, until

import hetstage as hs
from hetstage.service import admin
from hetstage.service.service_folder import ServiceFolder, read_record
from hetstage.workflow.launch.persistent_service import StartRequest, start_detached


def pattern(seed, count):
    """No two blocks have an element in common."""
    return np.arange(count) + (seed << 32)


def contents(stage):
    """All complete steps, by name and step."""
    found = {}
    for name in stage.variables():
        for step in stage._client.inspect(steps_of=name)["variables"][0]["steps"]:
            array = stage.get(name, step)
            found[name, step] = (
                array.dtype,
                array.shape,
                array.tobytes(),
                stage.info(name, step).attrs,
            )
    return found


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


class Service:
    def __init__(self, path):
        self.path, self.home = path, ServiceFolder(path)
        self._stages = ExitStack()

    def start(self, servers=None, restore=None, salvage=False, from_saved=False, **options):
        """As `hetstage serve --detach`, less the time that a command takes to load."""
        hosts = servers and [gethostname()] * servers
        order = StartRequest(options, hosts, None, restore, salvage, from_saved)
        self.warnings = start_detached(self.home, order)
        return self

    def cli(self, command, *arguments, status=0, **options):
        argv = [sys.executable, "-m", "hetstage", command, self.path, *map(str, arguments)]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=90, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def connect(self, **options):
        stage = hs.connect(self.path, **options)
        self._stages.callback(abort, stage)
        return stage

    def session(self):
        return admin.connected(self.home)

    def status(self):
        with self.session() as session:
            return session.status()

    def back_up(self, to, replace=False):
        with self.session() as session:
            return session.back_up(to, replace)

    def stop(self):
        with self.session() as session:
            session.stop()

    @property
    def pids(self):
        return read_record(self.home.marker)["pids"]

    @property
    def memory(self):
        return self.home.keep_folder()

    def memory_bytes(self):
        return sum(file.stat().st_blocks * 512 for file in self.memory.glob("*/segment-*"))

    def kill(self, server=-1):
        """Returns when the whole group has gone."""
        pids = self.pids
        os.kill(pids[server], signal.SIGKILL)
        until(lambda: all(map(is_gone, pids)) and self.home.state() == "dead")

    def crash(self, server=-1):
        self.kill(server)
        self.start()

    def destroy(self):
        if self.home.state() == "live":
            self._stages.close()
            for pid in self.pids if self.home.marker.exists() else []:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            until(lambda: self.home.state() != "live")
        self._stages.close()
        if self.home.identity.exists():
            shutil.rmtree(self.memory, ignore_errors=True)
