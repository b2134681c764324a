"""The examples with a loop, a cycle and an ensemble. Each also checks itself as it runs."""

import h5py
import numpy as np
import pytest


@pytest.mark.parametrize(
    "params",
    [
        {"iterations": 2, "particles": 8192, "fine_ranks": 1, "coarse_ranks": 2},
        pytest.param({"iterations": 3}, marks=pytest.mark.full),
    ],
)
def test_the_plasma_swings_as_it_should(run_example, params):
    folder, summary = run_example("fusion", **params)
    assert summary["warnings"] == []
    count = params["iterations"]
    assert [len(summary["tasks"][name]["jobs"]) for name in ("fine", "coarse")] == [count] * 2
    with h5py.File(folder / "particles.h5") as archive:
        for iteration in range(count):
            particles = archive[f"coarse_particles/{iteration}"][...]
            swing = 0.01 * np.sin(particles["x0"]) * np.cos(9 * np.pi * (iteration + 1))
            np.testing.assert_allclose(particles["x"] - particles["x0"], swing, atol=5e-4)


def test_the_analysis_finds_the_power_of_each_rod(run_example):
    folder, _ = run_example("steering", rods=3, target=2)
    powers = np.loadtxt(folder / "powers.csv", delimiter=",", skiprows=1)[:, 1]
    np.testing.assert_allclose(powers, 32 / np.array([1, 1.5, 2]) ** 2, rtol=1e-5)


def test_the_collector_measures_every_pendulum(run_example):
    folder, _ = run_example("ensemble", members=2)
    degrees, periods, _ = np.loadtxt(folder / "periods.csv", delimiter=",", skiprows=1).T
    np.testing.assert_allclose(degrees, [85, 170])
    # Four times the complete elliptic integral, by the midpoint rule.
    angles = (np.arange(1000) + 0.5) * np.pi / 2000
    sines = np.outer(np.sin(np.radians(degrees / 2)), np.sin(angles))
    np.testing.assert_allclose(periods, 2 * np.pi * np.mean((1 - sines**2) ** -0.5, 1), rtol=1e-5)


def test_the_surrogate_learns_from_every_sample_though_a_member_fails(run_example):
    folder, summary = run_example("surrogate", members=5, reckless=1)
    assert summary["ensembles"]["solver"]["tolerated"] == ["solver.1"]
    assert summary["tasks"]["trainer"]["gets"] == 4 * 30 + 15
    weights = np.load(folder / "weights.npy")
    # The known maximum for the load 1, which is -1/3 in the polynomials' interval.
    assert np.polynomial.chebyshev.chebval(-1 / 3, weights).max() == pytest.approx(
        0.14054, abs=1e-4
    )


@pytest.mark.full
def test_two_solvers_archive_only_converged_states(run_example):
    _, summary = run_example("subcycling", windows=10)
    steps = {name: variable["steps_complete"] for name, variable in summary["variables"].items()}
    assert steps["ceramic"] == steps["metal"] == 10 and steps["flux"] > 50
    assert summary["warnings"] == []
