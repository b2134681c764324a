"""Shows that the simulation finds faults: plants each in a copy of the server, and runs seeds.

All go into one build, each behind a test of the variable PLANTED_FAULT. Run `make planted-faults`.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
SERVER = ROOT / "csrc/server"
BUILD = ROOT / "build/cmake"
PROGRAM = "tests/simulation/hetstage_histories"
SEEDS = 5_000
SWITCH = """
#include <cstdlib>
static bool is_planted(int fault) {
  static const int planted = std::atoi(std::getenv("PLANTED_FAULT"));
  return fault == planted;
}
"""


class Fault(NamedTuple):
    what: str
    file: str
    line: str
    """Occurs once in the file, but for the « and » around an expression."""
    instead: str
    histories: str = "steps"

    def sound(self) -> str:
        return self.line.replace("«", "").replace("»", "")

    def planted(self, number: int) -> str:
        switch = f"(is_planted({number}) ? ({self.instead}) : ("
        return self.line.replace("«", switch).replace("»", "))")


FAULTS = [
    Fault(
        "A late put is compared with nothing",
        "flow/streams/late_puts.cpp",
        "if («state->given == Given::nothing && !state->given_parts») return",
        "true",
    ),
    Fault(
        "A step is offered while a put of it is open",
        "flow/streams/next_step.cpp",
        "const bool may_change = «state.open_puts > 0» &&",
        "false",
    ),
    Fault(
        "`steps` passes a gap that a writer has yet to fill",
        "flow/streams/next_step.cpp",
        "if («writers.floor() >= step») return",
        "writers.floor() >= step - 1",
    ),
    Fault(
        "A hole is not reported",
        "flow/streams/next_step.cpp",
        "if («options.minds_holes» && is_closed",
        "false",
    ),
    Fault(
        "A restart resumes at the fastest rank",
        "flow/steps/reader.cpp",
        "left_after_ = «std::max(left_after_, left_at_)»;",
        "std::max(left_after_, frontier_ - 1)",
    ),
    Fault(
        "A window keeps one step too few",
        "flow/steps/reader.cpp",
        "release(number, «queue_rules::last_outside_window(passed, kept)»);",
        "queue_rules::last_outside_window(passed, kept) + 1",
    ),
    Fault(
        "A covered step is complete before its transactions close it",
        "flow/steps/variable.cpp",
        "«state.needs_closing()» ? void(unclosed_.insert(step))",
        "!state.shape",
    ),
    Fault(
        "A freed step's blocks stay",
        "flow/steps/variable.cpp",
        "«mail_.to_all(FreeStep{freed})»;",
        "mail_.post(FreeStep{freed})",
    ),
    Fault(
        "What a reader has been given does not reach the journal",
        "flow/flow_journal.cpp",
        "if («state») entries.push_back({key_of('s'",
        "state && state->given == StepState::Given::nothing ? state : nullptr",
    ),
    Fault(
        "A restart takes all puts of a covered step for repeats",
        "flow/streams/put_order.cpp",
        "return «!rank->repeats(step, put.box)» ||",
        "rank->mark.unfinished.empty()",
    ),
    Fault(
        "A file is freed while it is open",
        "flow/files/file_stream.cpp",
        "if (!version.is_closed() || «!version.opens.empty() || plan.keep_all») return true;",
        "false && plan.keep_all",
        "files",
    ),
    Fault(
        "An output that nobody has read is freed",
        "flow/files/file_stream.cpp",
        "if («is_unread_output(version)») return true;",
        "false",
        "files",
    ),
    Fault(
        "What was flushed goes with its writer",
        "flow/files/file_control.cpp",
        "if («version.is_flushed») return begin_closing(stream, version);",
        "false",
        "files",
    ),
    Fault(
        "A revocation skips a step that a reader still holds",
        "routes/route_replay.cpp",
        "skipped_to_.push_back(«released - 1»);",
        "released + 1",
        "routes",
    ),
    Fault(
        "A revocation commits a step that is still open",
        "routes/log_replay.cpp",
        "role.transaction == 0 || «role.transaction_step > closed_[index]») return;",
        "false",
        "routes",
    ),
    Fault(
        "A cycle of waits on routes goes unnoticed",
        "routes/route_waits.cpp",
        "if («graph.waits_for(edge.second, edge.first)») return",
        "false",
        "routes",
    ),
    Fault(
        "A mirror publishes a step before its elements have come",
        "routes/mirror_log.cpp",
        "steps = «std::min(steps, next->second.steps)»;",
        "complete_",
        "routes",
    ),
    Fault(
        "A route starts while a put is on its way",
        "routes/route_settling.cpp",
        "is_busy |= «put.state == OpenPut::State::admitted»;",
        "false",
        "routes",
    ),
    Fault(
        "A rename that no server has seen is missed",
        "flow/files/file_names.cpp",
        "«version->path != call.renamed_from»",
        "true",
        "files",
    ),
    Fault(
        "A follower is not told of the flushes that a crash has taken",
        "flow/files/file_stream.cpp",
        "if («!version.followers.empty()») with_lost_flushes.insert(id);",
        "false",
        "files",
    ),
]


def compile_with_faults(folder: Path) -> list[str]:
    """Compiles the units of the server that have a fault. Returns their objects."""
    copies: dict[str, Path] = {}
    for file in {fault.file for fault in FAULTS}:
        source = (SERVER / file).read_text()
        for number, fault in enumerate(FAULTS):
            if fault.file == file:
                source = source.replace(fault.sound(), fault.planted(number))
        copy = copies[str((SERVER / file).relative_to(ROOT))] = folder / file.replace("/", "-")
        copy.write_text(source)

    commands = []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        if "/hetstage_server.dir/" not in entry["file"]:
            continue
        planted = sound = Path(entry["file"]).read_text()
        for original, copy in copies.items():
            for path in (ROOT / original, original):  # CMake can write either.
                planted = planted.replace(f'"{path}"', f'"{copy}"')
        if planted != sound:
            unit = folder / Path(entry["file"]).name
            unit.write_text(SWITCH + planted)
            words = shlex.split(entry["command"])
            compiler = words[: words.index("-o")]
            commands.append([*compiler, "-O0", "-c", str(unit), "-o", f"{unit}.o"])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda command: subprocess.run(command, cwd=BUILD, check=True), commands))
    return [command[-1] for command in commands]


def link(objects: list[str], program: Path) -> None:
    """As the simulation is linked, but with these objects ahead of the server's library."""
    ninja = [str(Path(sys.executable).with_name("ninja")), "-t", "commands", "-s"]
    line = subprocess.check_output([*ninja, PROGRAM], cwd=BUILD, text=True)
    (words,) = [shlex.split(part) for part in line.split("&&") if " -o " in part]
    output = words.index("-o")
    words[output : output + 2] = [*objects, "-o", str(program)]
    subprocess.run(words, cwd=BUILD, check=True)


def first_failure(program: Path, fault: int) -> str | None:
    """The line of the first seed that fails."""
    env = {**os.environ, "PLANTED_FAULT": str(fault)}
    for first in range(0, SEEDS, 25):
        command = [program, FAULTS[fault].histories, str(first), "25"]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        if done.returncode:
            return done.stdout.splitlines()[0]
    return None


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "histories")
        link(compile_with_faults(Path(folder)), program)
        print("| Fault | Caught by | As |\n|---|---|---|")
        missed = 0
        for number, fault in enumerate(FAULTS):
            failure = first_failure(program, number)
            missed += failure is None
            seed, verdict, *_ = (failure or "no seed: ").split(": ")
            print(f"| {fault.what} | {seed} | {verdict.split(';')[0]} |", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
