import re

import pytest
from hosts.cluster import why_not

from benchmarks import growth, redistribution, simulation
from benchmarks.redistribution.cases import grid_and_particles
from benchmarks.redistribution.pieces import Piece


def test_a_quick_redistribution_runs_on_one_host_and_on_two(capsys):
    if reason := why_not():
        pytest.skip(f"cannot make hosts: {reason}")
    redistribution.main(["--quick", "--only", "one-host", "two-hosts"])
    printed = capsys.readouterr().out
    assert re.findall(r"^\| (\d) \| 3 to 2 \|", printed, re.MULTILINE) == ["1", "2"]
    assert float(re.search(r"over the intersections \| ([\d.]+)x", printed)[1]) >= 1


@pytest.mark.parametrize("variable", grid_and_particles(3, 2, 20_000, 1).variables)
def test_a_wrong_element_gets_no_figure(variable):
    piece = Piece(variable, False, 1)
    piece.stamp(5)
    piece.check_all(5)
    with pytest.raises(ValueError, match="wrong stamp"):
        piece.check_stamps(6)
    piece.array.flat[4] += 1
    with pytest.raises(ValueError, match="wrong data"):
        piece.check_all(5)


def test_only_the_first_server_gets_more_messages_as_all_grows_in_proportion():
    sizes = [simulation.Size(16 * n, 2 * n, n, variables=2) for n in (8, 64)]
    found = [simulation.simulate(size, 1).asked for size in sizes]
    small, large = ([load.messages for load in loads] for loads in found)
    assert 0 < max(large[1:]) <= max(small[1:])
    assert small[0] < large[0] <= 8 * small[0]


def test_on_a_route_the_first_server_hears_from_servers_and_not_from_ranks():
    servers = 32
    for writers in (4 * servers, 64 * servers):
        size = simulation.Size(writers, writers // 2, servers)
        assert 0 < simulation.simulate(size, 1).routed[0].messages <= 3 * servers


def test_a_quick_measure_of_growth_has_a_real_workflow_and_a_simulated_one(capsys):
    growth.main(["--quick"])
    targets = re.findall(r"ten times the (.+): memory", capsys.readouterr().out)
    assert targets == ["steps", "simulated ranks"]


def test_a_quick_simulation_says_that_it_is_one(capsys):
    simulation.main(["--quick"])
    assert capsys.readouterr().out.startswith("Simulated on")
