"""A rank holds a few descriptors, and a server one for each rank that it serves itself."""

import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import hetstage as hs

SERVERS, RANKS, BLOCK = 4, 160, 10_000


def descriptors(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def test_descriptors_do_not_grow_with_the_ranks_elsewhere(tmp_path):
    plugin = tmp_path / "note_pid.py"
    plugin.write_text("import os\nopen(f'{__file__}.{os.getpid()}', 'w').close()")
    with ExitStack() as stack:
        service = stack.enter_context(hs.serve(servers=SERVERS, plugins=[plugin]))
        servers = [file.suffix[1:] for file in tmp_path.glob("note_pid.py.*")]
        before = {pid: descriptors(pid) for pid in [*servers, os.getpid()]}
        stages = [stack.enter_context(hs.connect(service.address)) for _ in range(RANKS)]
        for rank, stage in enumerate(stages):
            stage.put(
                "u", np.full((1, BLOCK), rank), box=np.s_[rank : rank + 1], shape=(RANKS, BLOCK)
            )
        for rank, stage in enumerate(stages):  # Each reads from every block.
            assert list(stage.get("u", box=np.s_[:, rank])) == list(range(RANKS))
        assert stages[0].get("u").sum() == BLOCK * sum(range(RANKS))
        opened = {pid: descriptors(pid) - count for pid, count in before.items()}
    assert opened.pop(os.getpid()) <= 4 * RANKS
    assert len(opened) == SERVERS
    assert max(opened.values()) <= RANKS // SERVERS + 2 * SERVERS + 8
