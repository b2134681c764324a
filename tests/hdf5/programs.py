"""Running unmodified programs with the connector on."""

import os
import subprocess
import sys
import textwrap

import hetstage as hs
from hetstage.hdf5 import _settings

PRELUDE = "import os, sys, glob, h5py, numpy as np\nfrom pytest import raises\n"


class Site:
    """A folder, and a service that holds its staged files."""

    def __init__(self, path, address, cleanup):
        self.path, self.address, self._cleanup = path, str(address), cleanup
        self.stage = cleanup.enter_context(hs.connect(address))

    def environment(self, patterns=("*.h5",), wait=60, threshold=None):
        rules = _settings.parse_rules(patterns)
        added = _settings.environment(rules, self.path, os.environ, wait, threshold)
        return os.environ | added | {"HETSTAGE_ADDRESS": self.address, "OPENBLAS_NUM_THREADS": "1"}

    def start(self, program, **settings):
        """`program` is a command, or Python's text."""
        if isinstance(program, str):
            prelude = PRELUDE if "raises" in program else PRELUDE.splitlines(True)[0]
            program = [sys.executable, "-c", prelude + textwrap.dedent(program)]
        process = subprocess.Popen(
            program,
            cwd=self.path,
            env=self.environment(**settings),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def run(self, program, status=0, **settings):
        return finish(self.start(program, **settings), status)


def finish(process, status=0):
    output = process.communicate()[0]
    assert process.returncode == status, output
    return output
