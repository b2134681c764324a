"""`hetstage attach`: lends this terminal to one rank of a manual task.

The rank starts under its guard like any other, and so has its place in MPI. It gets a
pseudo-terminal for its controlling one, as debuggers need, which this process relays.
"""

import fcntl
import json
import os
import select
import signal
import socket
import sys
import termios
import tty
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from hetstage.base import paths
from hetstage.base.wait_notice import WaitNotice
from hetstage.errors import HetstageError, WorkflowError
from hetstage.workflow.launch import guard_link
from hetstage.workflow.launch.guard_link import Link
from hetstage.workflow.plan.run_folder import RunFolder

_STDIN, _STDOUT = 0, 1
_TICK_SECONDS = 0.2
_CHUNK_BYTES = 1 << 16


def attach(run_dir: Path, task: str, command: Sequence[str], rank: int, all_ranks: bool) -> None:
    """Returns when the task's job has succeeded."""
    launcher, secret = _connect(RunFolder(paths.real(run_dir)))
    with launcher.socket, ExitStack() as cleanup:
        relay = _Relay(cleanup)
        hello = {
            "role": guard_link.TERMINAL,
            "job": task,
            "rank": rank,
            "host": socket.gethostname(),
        }
        hello |= {"path": relay.path, "term": os.environ.get("TERM", "dumb")}
        hello |= {"command": json.dumps(list(command)), "all_ranks": "yes" * all_ranks}
        launcher.send(guard_link.HELLO, secret.encode() + guard_link.encode(hello))
        result = _follow(launcher, relay, WaitNotice(f"Waiting for the turn of task {task!r}."))
    if result is None:
        raise HetstageError(f"the run has ended before task {task!r} did. See its output.")
    if "refusal" in result:
        raise WorkflowError(result["refusal"])
    if result["failure"]:
        raise HetstageError(f"task {task!r} {result['failure']}")


def _connect(folder: RunFolder) -> tuple[Link, str]:
    """The link to the launcher, and the secret that it wants over TCP."""
    try:
        contact = guard_link.decode(folder.launcher_contact.read_bytes())
        if contact.get("version") != guard_link.CONTACT_VERSION:
            raise WorkflowError("the run is of another version of hetstage. Use that one.")
        if contact["launcher_host"] == socket.gethostname():
            launcher = Link(socket.socket(socket.AF_UNIX))
            launcher.socket.connect("\0" + contact["local_address"][1:])
            if not launcher.is_own_user():
                raise ConnectionRefusedError
            return launcher, ""
        if "port" not in contact:
            raise WorkflowError(f"the run is on {contact['launcher_host']}. Attach from there.")
        address = contact["host"], int(contact["port"])
        seconds = int(contact["patience_ms"]) / 1e3
        return Link(socket.create_connection(address, seconds)), contact["knock"]
    except OSError:
        raise WorkflowError(
            f"no run in {folder.path} takes a terminal. Start one with `hetstage run FILE "
            "--manual TASK`, and give its folder."
        ) from None


def _follow(launcher: Link, relay: "_Relay", waiting: WaitNotice | None) -> dict[str, str] | None:
    while True:
        if waiting:
            waiting.print_if_due()
        if launcher.socket.family != socket.AF_UNIX:
            launcher.send(guard_link.HEARTBEAT)
        if not relay.serve(launcher.socket.fileno()):
            continue
        if (messages := launcher.receive()) is None:
            return None
        for kind, body in messages:
            if kind == guard_link.RESULT:
                return guard_link.decode(body)
            waiting = None
            relay.begin()


class _Relay:
    """Relays standard input and output to a pseudo-terminal, while a program uses it."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._master, self._slave = os.openpty()
        os.set_blocking(self._master, False)
        self.path = os.ttyname(self._slave)
        self._raw_mode = cleanup.enter_context(ExitStack())
        cleanup.callback(self._drain)
        self._is_relaying, self._has_input, self._typed = False, True, b""
        modes = termios.tcgetattr(_STDIN if os.isatty(_STDIN) else self._slave)
        self._end_of_file = modes[tty.CC][termios.VEOF]
        if not os.isatty(_STDIN):
            modes[tty.LFLAG] &= ~termios.ECHO
        if not os.isatty(_STDOUT):
            modes[tty.OFLAG] &= ~termios.OPOST
        termios.tcsetattr(self._slave, termios.TCSANOW, modes)
        self._resize()
        signal.signal(signal.SIGWINCH, self._resize)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))

    def begin(self) -> None:
        os.close(self._slave)  # From now on, the master's end is the program's.
        self._is_relaying = True
        if os.isatty(_STDIN):  # Ctrl-C and the like are for the program's terminal to interpret.
            modes = termios.tcgetattr(_STDIN)
            self._raw_mode.callback(termios.tcsetattr, _STDIN, termios.TCSADRAIN, modes)
            tty.setraw(_STDIN, termios.TCSADRAIN)

    def serve(self, other: int) -> bool:
        """Waits for a moment, and tells whether `other` can be read."""
        sources = [other]
        if self._is_relaying:
            sources += [self._master, *([_STDIN] if self._has_input and not self._typed else [])]
        sinks = [self._master] if self._is_relaying and self._typed else []
        readable, writable, _ = select.select(sources, sinks, [], _TICK_SECONDS)
        if writable:
            with suppress(OSError):
                self._typed = self._typed[os.write(self._master, self._typed) :]
        if _STDIN in readable:
            self._typed = os.read(_STDIN, _CHUNK_BYTES)
            self._has_input = bool(self._typed)
        if self._master in readable:
            self._show()
        if not (readable or self._has_input or self._typed):
            self._typed = self._end_of_file  # End of file ends only one read, so repeat it.
        return other in readable

    def _show(self) -> bool:
        """Copies the program's output to ours. Returns whether there was any."""
        try:
            output = os.read(self._master, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        except OSError:  # The program has gone.
            self._is_relaying = False
            self._raw_mode.close()
            return False
        sys.stdout.buffer.write(output)
        sys.stdout.buffer.flush()
        return bool(output)

    def _drain(self) -> None:
        while self._is_relaying and self._show():
            pass

    def _resize(self, *_: object) -> None:
        with suppress(OSError):  # There may be no terminal to take the size from.
            size = fcntl.ioctl(_STDOUT, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)
