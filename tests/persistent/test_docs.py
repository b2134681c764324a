import os
import re
import subprocess
import sys
from pathlib import Path

from manual import listings, page

PAGE = page("service")


def test_the_pages_example_runs(folder, tmp_path):
    services = folder("stage"), folder("other")
    [script] = listings(PAGE, "sh")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    printed = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=env, text=True)
    assert "[1. 2.]" in printed
    assert [service.home.state() for service in services] == ["stopped", "stopped"]


def test_the_page_has_every_option_of_serve(folder):
    options = set(re.findall(r"--[a-z-]+", folder().cli("serve", "--help"))) - {"--help"}
    assert len(options) > 15
    assert options <= set(re.findall(r"--[a-z-]+", PAGE))
