"""Runs a Python program as `python` would, and tells the guard as soon as it has failed.

A failed rank's exit calls MPI_Finalize, which waits for the other ranks; if they are waiting for
it in turn, it never exits.

Usage: python [OPTIONS] python_main.py (SCRIPT | -m MODULE | -c CODE) [ARGUMENTS]
"""

import builtins
import os
import runpy
import sys
from types import ModuleType

#: Names the descriptor that takes one line: the exit status, then any exception.
NOTICE_VARIABLE = "HETSTAGE_NOTICE_FD"


def run(target: str, arguments: list[str]) -> None:
    def search_first(folder: str) -> None:
        if not sys.flags.isolated and not getattr(sys.flags, "safe_path", False):
            sys.path[0] = folder

    if target == "-m":
        sys.argv = arguments
        search_first(os.getcwd())
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
        return
    module = ModuleType("__main__")
    vars(module).update(__builtins__=builtins)
    if target == "-c":
        sys.argv = [target, *arguments[1:]]
        search_first("")
        code = compile(arguments[0], "<string>", "exec")
    else:
        sys.argv = [target, *arguments]
        search_first(os.path.dirname(os.path.realpath(target)))
        module.__file__ = os.path.abspath(target)
        with open(target, "rb") as source:
            code = compile(source.read(), module.__file__, "exec")
    sys.modules["__main__"] = module
    exec(code, vars(module))


def main() -> None:
    descriptor, pid = int(os.environ.pop(NOTICE_VARIABLE)), os.getpid()
    os.set_inheritable(descriptor, False)

    def give_notice(status: int, exception: str = "") -> None:
        if status and os.getpid() == pid:
            os.write(descriptor, f"{status} {exception:.300}\n".encode(errors="replace"))

    try:
        run(sys.argv[1], sys.argv[2:])
    except SystemExit as request:
        give_notice(
            request.code & 255 if isinstance(request.code, int) else int(request.code is not None)
        )
        raise
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        give_notice(1, ": ".join([type(error).__name__, *str(error).splitlines()[:1]]))
        raise SystemExit(1) from None


if __name__ == "__main__":
    main()
