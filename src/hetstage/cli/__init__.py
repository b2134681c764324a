"""The `hetstage` command. Each command imports what it needs, so that all start quickly."""

import io
import sys

from hetstage.errors import HetstageError, WorkflowError


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names need not fit the locale.
    try:
        # `exec` may start in every rank, and Typer takes longer to load than all of it to run.
        if sys.argv[1:2] == ["exec"]:
            from hetstage.cli.exec import execute

            execute(sys.argv[2:])
        else:
            from hetstage.cli.app import app

            app(prog_name="hetstage")
    except HetstageError as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, WorkflowError) else 1)
