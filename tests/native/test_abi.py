"""What programs that were built against a release rely on in every later one."""

import re
import shlex
from importlib.metadata import version

import pytest
from native import abi
from native.toolchain import ROOT, shell

HETSTAGE_1 = {f"hetstage_{name}" for name in abi.SIGNATURES}
HETSTAGE_2 = {f"hetstage_{name}" for name in abi.ADDED_IN_2}
UMMAP_1 = {"ummap", "umsync", "umremap", "umunmap"} | {
    f"ummap_{name}"
    for name in (
        *("last_error", "open", "retarget", "next_written", "sync_range"),
        *("discard", "pin", "unpin", "stat"),
    )
}
RUNTIME = {"libc", "libm", "libdl", "libpthread", "libstdc++", "libgcc_s"}


@pytest.mark.parametrize(
    ("name", "nodes", "needs"),
    [
        ("hetstage", [HETSTAGE_1, HETSTAGE_2], RUNTIME),
        ("ummap", [UMMAP_1, {"ummap_finish"}], RUNTIME | {"libhetstage"}),
    ],
    ids=["hetstage", "ummap"],
)
def test_a_library_exports_its_header_and_needs_only_the_runtime(name, nodes, needs, tmp_path):
    header = (ROOT / f"csrc/include/{name}.h").read_text()
    assert set(re.findall(r"^\w+_API [^(]*\b(\w+)\(", header, re.MULTILINE)) == set().union(*nodes)
    library = shlex.quote(str(abi.LIBRARY.with_name(f"lib{name}.so")))
    named = {f"{name.upper()}_{number}": node for number, node in enumerate(nodes, 1)}
    symbols = set(shell(f"nm -D --defined-only {library}", tmp_path).split()[2::3]) - set(named)
    assert symbols == {f"{function}@@{node}" for node in named for function in named[node]}
    dynamic = shell(f"objdump -p {library}", tmp_path)
    assert re.findall(r"SONAME +(\S+)", dynamic) == [f"lib{name}.so"]
    assert set(re.findall(r"NEEDED +(?!ld)(\w[^.]+)", dynamic)) <= needs


def test_structs_and_constants_are_those_of_version_1():
    shell("cc -std=c11 -fsyntax-only -Icsrc/include tests/native/version_1.c", ROOT)
    assert (abi.call("version").decode(), abi.call("abi")) == (version("hetstage"), 1)
