from benchmarks import series


def test_a_quick_run_checks_the_means_and_prints_the_target(capsys):
    series.main(["--quick"])
    assert "| at most 3x |" in capsys.readouterr().out
