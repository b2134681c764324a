from benchmarks import small_steps


def test_a_quick_run_checks_the_means_and_prints_the_target(capsys):
    small_steps.main(["--quick"])
    assert "| at most 3x |" in capsys.readouterr().out
