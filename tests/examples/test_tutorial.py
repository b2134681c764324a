import os
import re
import subprocess
import sys
from pathlib import Path

from native.toolchain import ROOT, shell, write_examples

TUTORIAL = ROOT / "docs" / "tutorial.md"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
END_OF_BLOCK = "<end of block>\n"


def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path):
    """Its blocks become one program, in a process of its own, as a reader would type them."""
    program, shown = [], {}
    for language, text in BLOCK.findall(TUTORIAL.read_text()):
        if file := re.match(r"# (\w+\.\w+)\n", text):
            (tmp_path / file[1]).write_text(text)
        elif language == "text":
            shown[len(program) - 1] = text
        elif language == "sh":
            program.append(
                f"import subprocess; subprocess.run(['sh', '-ec', {text!r}], check=True)"
            )
        else:
            assert language == "python"
            program.append(text)

    source = "".join(f"{block}\nprint({END_OF_BLOCK!r}, end='')\n" for block in program)
    (tmp_path / "session.py").write_text(source)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    printed = subprocess.check_output(
        [sys.executable, "-u", "session.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        text=True,
    ).split(END_OF_BLOCK)
    assert len(shown) > 5
    assert {index: printed[index] for index in shown} == shown


def test_the_tutorial_lists_every_example(workflows):
    listed = re.findall(r"^\| `([\w-]+)` \|", TUTORIAL.read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(file.parent.name for file in workflows.glob("*/workflow.yaml"))


def test_the_workflow_of_the_readme_runs(tmp_path):
    section = (ROOT / "README.md").read_text().split("\n## A workflow\n")[1].split("\n## ")[0]
    printed = shell(write_examples(section, tmp_path), tmp_path)
    assert re.findall(r"analysis\W+(\d \d+)$", printed, re.MULTILINE) == ["0 0", "1 126", "2 252"]
