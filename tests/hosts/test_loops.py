"""Loops and restarts across hosts."""

import pytest


@pytest.mark.parametrize("staging", ["{}", pytest.param("{service: s}", marks=pytest.mark.full)])
def test_each_job_comes_back_to_its_data(site, request, staging):
    if "service" in staging:
        request.addfinalizer(lambda: site.hetstage("stop", "s", "--discard"))
    site.programs(
        turn="""
        import socket
        mine, theirs, lag = sys.argv[1], sys.argv[2], int(sys.argv[3])
        box = np.s_[rank : rank + 1]
        step = iteration - lag
        block = np.zeros((1, 50_000)) if step < 0 else stage.get(theirs, step, box=box)
        if (mine, iteration, attempt, rank) == ("x", 1, 0, 1):
            sys.exit(1)
        stage.put(mine, block + 1, iteration, box=box, shape=(2, 50_000))
        print(socket.gethostname(), block.max())
        """
    )
    run = site.run(f"""
        hosts: a:1,b:1
        staging: {staging}
        tasks:
          fine: {{command: python turn.py x y 1, ranks: 2, reads: y, writes: x, restarts: 1}}
          coarse: {{command: python turn.py y x 0, ranks: 2, reads: x, writes: y}}
        loops:
          turns: {{tasks: [fine, coarse], count: 2}}
        """)
    assert sorted(run.lines("coarse")) == ["[0] a 1.0", "[0] a 3.0", "[1] b 1.0", "[1] b 3.0"]
    assert run.summary["stats"]["network_bytes"] == 0
