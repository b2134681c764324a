"""The process of a single server, which needs no MPI and ends with its parent."""

import json
import os
import select
import shutil
import signal
import socket
import sys
import threading
import time

from hetstage import _engine
from hetstage.base.collective import SingleRank
from hetstage.base.signals import ignore_forwarded_signals
from hetstage.service import _group_member, _server_setup
from hetstage.service._settings import Settings

# How long work that is under way may delay the end.
_GRACE_SECONDS = 1


def _exit_after(lifeline: socket.socket) -> None:
    """A plugin that never returns must not keep the server, and its memory, for ever."""
    poller = select.poll()
    poller.register(lifeline, select.POLLRDHUP)
    poller.poll()
    time.sleep(_GRACE_SECONDS)
    os._exit(0)


def main(lifeline: socket.socket) -> str | None:
    # A process group of its own keeps Ctrl-C away. A session of its own would also make an
    # autogroup, in which its idle threads would compete with the user's programs.
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    ignore_forwarded_signals()
    lifeline.set_inheritable(False)
    settings = Settings(**json.loads(lifeline.makefile("rb").readline()))
    threading.Thread(target=_exit_after, args=[lifeline], daemon=True).start()
    try:
        try:
            hosts = [socket.gethostname()]
            server, directory = _group_member.start(SingleRank(), settings, hosts)
            if settings.directory:
                _engine.publish(os.fsencode(settings.directory), directory)
        except (_group_member.StartError, OSError) as error:
            lifeline.sendall(
                json.dumps({"problem": _server_setup.problem_text(error)}).encode() + b"\n"
            )
            return None
        lifeline.sendall(
            json.dumps({"endpoint": directory["servers"][0]["endpoint"]}).encode() + b"\n"
        )
        return server.run(lifeline.fileno(), False)
    finally:
        if settings.is_temporary:
            shutil.rmtree(settings.directory, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main(socket.socket(fileno=int(sys.argv[1]))))
