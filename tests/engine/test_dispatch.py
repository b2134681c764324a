"""A server part's handler that would never be called does not compile."""

import os
import subprocess
from pathlib import Path

import pytest

PROGRAM = """
#include "server/core/dispatch.hpp"
using namespace hetstage::server;

struct Ping {}; struct Pong {}; struct Shared {}; struct Stray {}; struct Astray {};
struct First { void handle(Ping&); void handle(const Shared&); };
struct Second { %s };

constexpr std::type_identity<std::tuple<First&, Second&>> parts;
constexpr MessageList<Ping, Pong, const Shared> messages;
static_assert(check_handlers(parts, messages) && check_messages(parts, messages));
"""
PONG = "void handle(const Pong&);"


def complaints(members):
    include = f"-I{Path(__file__).parents[2] / 'csrc'}"
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-fsyntax-only", include, "-xc++", "-"]
    done = subprocess.run(command, input=PROGRAM % members, capture_output=True, text=True)
    assert bool(done.returncode) == bool(done.stderr)
    return done.stderr


def test_sound_handlers_compile():
    assert complaints(PONG + "void handle(Ping); void handle(const Shared&) const;") == ""


@pytest.mark.parametrize(
    ("members", "complaint"),
    [
        (PONG + "void handle(const Stray&);", "no message"),
        (PONG + "void handle(Stray&); void handle(Astray);", "no message"),
        (PONG + "void handle(Stray&&);", "no message"),
        (PONG + "void handle(const Ping*);", "no message"),
        (PONG + "void handle(Ping&&);", "cannot take its message"),
        (PONG + "void handle(Shared&);", "cannot take its message"),
        (PONG + "void handle(const Ping&, int);", "just one message"),
        (PONG + "void handle();", "just one message"),
        (PONG + "private: void handle(const Ping&);", "private"),
        ("void handle(const Ping&); void handel(const Pong&);", "no part handles"),
    ],
)
def test_handler_that_is_never_called(members, complaint):
    assert complaint in complaints(members)
