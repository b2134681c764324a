"""One rank of a private staging group."""

import json
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

from hetstage import _engine
from hetstage.base.signals import ignore_forwarded_signals
from hetstage.service import _group_member, _movers
from hetstage.service._settings import Settings
from hetstage.service.group import PROBLEM_FILE, SETTINGS_FILE


def main(folder: Path) -> int:
    ignore_forwarded_signals()
    settings = Settings(**json.loads((folder / SETTINGS_FILE).read_bytes()))
    world = _movers.start_mpi()
    is_first = world.rank == 0
    try:
        _group_member.check_ranks(world, settings.servers, settings.movers)
        mover = _movers.Mover(world, settings.movers)
        if not mover.runs_server:
            is_quiet = mover.run()
            _movers.exit_after(3 * _movers.GRACE_SECONDS, 0)
            _movers.leave_mpi(is_quiet)
        with ExitStack() as on_error:
            on_error.callback(mover.stop_all)
            hosts = _group_member.hosts_of(mover.peers)
            server, directory = _group_member.start(mover.peers, settings, hosts, mover.links)
            on_error.pop_all()
    except _group_member.StartError as error:
        if is_first:
            print(error, file=sys.stderr)
            (folder / PROBLEM_FILE).write_text(str(error), errors="surrogateescape")
        return 1
    if is_first:
        _engine.publish(os.fsencode(folder), directory)

    def clean_up() -> None:
        if is_first and settings.is_temporary:
            shutil.rmtree(folder, ignore_errors=True)

    _group_member.run_in_group(server, mover, is_first, clean_up)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
