import os
import resource
import socket
from contextlib import closing

from hetstage.workflow.launch.guard_link import HELLO, Link, decode
from hetstage.workflow.launch.guard_server import GuardServer


def test_a_guard_that_calls_while_there_is_no_descriptor_gets_in_later():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with closing(GuardServer(10)) as server, socket.socket(socket.AF_UNIX) as call:
        call.connect("\0" + server.local_address[1:])
        Link(call).send(HELLO, {"rank": 3})
        os.close(lowest_free := os.dup(call.fileno()))
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
        try:
            assert [*server.receive(0), *server.receive(0), *server.receive(0)] == []
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        while not (receive := list(server.receive(0.1))):
            assert server.clock < 60
    [(_, kind, body)] = receive
    assert (kind, decode(body)) == (HELLO, {"rank": "3"})
