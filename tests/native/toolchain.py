"""Building programs as a user would, in a shell whose PATH has this environment's tools."""

import subprocess
from pathlib import Path

from manual import LISTING

from hetstage.programs.program import base_environment

ROOT = Path(__file__).parents[2]


def shell(script, folder, status=0, **environ):
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env=base_environment() | environ,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def write_examples(page, folder):
    """Saves the page's listings that start with a file's name. Returns its shell commands."""
    commands = ""
    for language, text in LISTING.findall(page):
        if language == "sh":
            commands += text
        elif language:
            (folder / text.split()[1]).write_text(text)
    return commands
