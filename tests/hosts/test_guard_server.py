import os
import resource
import socket
from contextlib import closing

from hetstage.workflow.launch.guard_link import HELLO, Link, decode
from hetstage.workflow.launch.guard_server import Switchboard


def test_a_guard_that_calls_while_there_is_no_descriptor_gets_in_later():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with closing(Switchboard(10)) as board, socket.socket(socket.AF_UNIX) as call:
        call.connect("\0" + board.local_address[1:])
        Link(call).send(HELLO, {"rank": 3})
        os.close(lowest_free := os.dup(call.fileno()))
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
        try:
            assert [*board.news(0), *board.news(0), *board.news(0)] == []
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        while not (news := list(board.news(0.1))):
            assert board.clock < 60
    [(_, kind, body)] = news
    assert (kind, decode(body)) == (HELLO, {"rank": "3"})
