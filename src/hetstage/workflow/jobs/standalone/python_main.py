"""Runs a Python program as `python` would, and tells the guard as soon as it has failed.

A failed rank's exit calls MPI_Finalize, which waits for the other ranks; if they are waiting for
it in turn, it never exits.

This runs on the task's own interpreter, and so keeps to what Python 2.7 and every later one has.

Usage: python [OPTIONS] python_main.py (SCRIPT | -m MODULE | -c CODE) [ARGUMENTS]
"""

import os
import sys

#: Names the guard's pipe. csrc/guard/notices.hpp has its lines.
NOTICES_VARIABLE = "HETSTAGE_NOTICES"

#: Python 2 empties a module that nothing refers to.
_replaced = []  # type: list[object]


def run(target, arguments):
    # type: (str, list[str]) -> None
    launcher = sys.modules["__main__"]
    if target == "-m":
        import runpy

        sys.argv = arguments
        _search_first(os.getcwd())
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
        return
    module = type(launcher)("__main__")
    vars(module).update(__builtins__=vars(launcher)["__builtins__"], __package__=None)
    if target == "-c":
        sys.argv = [target] + arguments[1:]
        _search_first("")
        code = compile(arguments[0], "<string>", "exec")
    else:
        sys.argv = [target] + arguments
        _search_first(os.path.dirname(os.path.realpath(target)))
        module.__file__ = os.path.abspath(target)
        with open(target, "rb") as source:
            code = compile(source.read(), module.__file__, "exec")
    _replaced.append(launcher)
    sys.modules["__main__"] = module
    exec(code, vars(module))


def _search_first(folder):
    # type: (str) -> None
    if not getattr(sys.flags, "isolated", False) and not getattr(sys.flags, "safe_path", False):
        sys.path[0] = folder


def _describe(error):
    # type: (BaseException) -> str
    import traceback

    # Unlike `str`, this cannot raise. Its lines of source are indented.
    lines = traceback.format_exception_only(type(error), error)
    heading = next(line for line in lines if not line.startswith(" ")).partition("\n")[0]
    return type(error).__name__ + "".join(heading.partition(": ")[1:])[:300]


def main():
    # type: () -> None
    # Opened now, since the failure may be a lack of descriptors. In a container it may be hidden.
    path = os.environ.get(NOTICES_VARIABLE, "")
    notices, pid = os.open(path if os.path.exists(path) else os.devnull, os.O_WRONLY), os.getpid()
    if hasattr(sys.stdout, "reconfigure"):  # -E and -I ignore PYTHONUNBUFFERED.
        sys.stdout.reconfigure(line_buffering=True)

    def give_notice(status, exception=""):
        # type: (int, str) -> None
        if status and os.getpid() == pid:
            line = "failed %d %s\n" % (status, exception)
            os.write(notices, line if isinstance(line, bytes) else line.encode("utf-8", "replace"))

    try:
        run(sys.argv[1], sys.argv[2:])
    except SystemExit as request:
        give_notice(
            request.code & 255 if isinstance(request.code, int) else int(request.code is not None)
        )
        raise
    except BaseException as error:
        frames = sys.exc_info()[2]
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        error.__traceback__ = frames
        sys.excepthook(type(error), error, frames)
        give_notice(1, _describe(error))
        sys.exit(1)


if __name__ == "__main__":
    main()
