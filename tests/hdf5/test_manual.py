"""docs/hdf5.md, and the benchmark that it names."""

from native.toolchain import ROOT, shell, write_examples
from persistent.services import Service

from benchmarks import hdf5


def test_the_example_runs(tmp_path):
    commands = write_examples((ROOT / "docs" / "hdf5.md").read_text(), tmp_path)
    try:
        output = shell(commands, tmp_path)
    finally:
        Service(tmp_path / "stage").destroy()
    assert "15000.0 K\n(200, 300)\n" in output


def test_the_benchmark_runs(capsys):
    hdf5.main(["--quick"])
    assert "| staged against `put` and `get` |" in capsys.readouterr().out
