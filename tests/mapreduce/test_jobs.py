"""The jobs of cases.py: alone, and on several ranks of either MPI."""

import json

import pytest
from mapreduce import cases
from mapreduce.launching import HERE, launch, lines_of, prose, wordcount

import hetstage as hs

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def run_cases(tmp_path_factory):
    def run(ranks, names, **options):
        folder, env = tmp_path_factory.mktemp("cases"), {"SERVICE": str(service.address)}
        launch(ranks, HERE / "cases.py", *names, cwd=folder, env=env, **options)
        return json.loads((folder / "outcomes.json").read_text())

    with hs.serve(memory="64MiB") as service:
        yield run


@pytest.fixture(scope="module")
def alone(run_cases):
    return run_cases(0, cases.ALONE + cases.ANYWHERE)


@pytest.mark.parametrize("name", cases.ALONE + cases.ANYWHERE)
def test_alone(alone, name):
    assert alone[name] == "passed", alone[name]


@pytest.mark.parametrize(
    ("family", "ranks"),
    [
        ("MPICH", 2),
        ("Open MPI", 3),
        pytest.param("MPICH", 5, marks=pytest.mark.full),
        pytest.param("Open MPI", 2, marks=pytest.mark.full),
    ],
)
def test_on_several_ranks(run_cases, family, ranks):
    names = cases.ANYWHERE + cases.TOGETHER
    assert run_cases(ranks, names, family=family) == dict.fromkeys(names, "passed")


@pytest.mark.full
def test_more_ranks_than_are_merged_at_once(tmp_path):
    (tmp_path / "in").write_bytes(text := prose(50_000))
    done = wordcount(19, "in", "--task-size", "9000", cwd=tmp_path, family="Open MPI")
    assert done.stdout == lines_of(text)
