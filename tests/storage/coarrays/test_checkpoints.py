"""What a run sees of the one before it."""

import subprocess

import pytest
from storage.coarrays.programs import HERE, Job, build


@pytest.mark.parametrize(
    "settings", [{}, {"sharedfile": "true", "segsize": "64KiB", "prefix": "a b "}], ids=str
)
def test_initial_values_give_way_to_what_was_kept(job, settings):
    assert job.ends("counts", 50000, **settings) == [[1, 1], [101, 201], [8, 9]]
    second = job.run("counts", 50000, **settings)
    assert second.shown == [[2, 2], [102, 202], [9, 11]]
    assert second.said == [f"hetstage: the coarrays resume from checkpoint 1 in {job.folder}."]
    data = sorted(name for name in job.files() if name.endswith(".data"))
    if settings:
        assert data == ["a b 1.0.data", "a b 2.0.data"]
    else:
        assert data == [f"OpenCoarrays_{i}.{n}.data" for i in (1, 2) for n in (1, 2, 3, 4)]


def test_the_layout_of_the_files_may_change_between_runs(job):
    job.ends("grown", sharedfile=1, stripesize="1MiB", stripecount=2)
    assert job.ends("grown", sharedfile=1, segsize=8192) == [[6000, 6000]]
    assert job.ends("grown") == [[10000, 10000]]


def test_one_image(job):
    assert [job.crashes("adds", 1, images=1) for _ in range(2)] == [[[1]], [[2]]]


def test_nothing_is_kept_unless_it_is_enabled(job):
    assert job.ends("adds", enabled="false") == [[1, 1]]
    assert not job.folder.exists()


def test_allocate_and_deallocate_are_no_checkpoints(job):
    assert [job.crashes("implied") for _ in range(2)] == [[[0, 0]], [[1, 1]]]


def test_clearing_up_at_the_end_loses_nothing(job):
    assert [job.ends("cleared") for _ in range(2)] == [[[112, 112]], [[224, 224]]]


def test_temporary_coarrays_are_not_taken_for_the_state(job):
    assert [job.ends("temporaries") for _ in range(2)] == [[[6, 6]], [[12, 12]]]
    assert sum(name.endswith(".data") for name in job.files()) == 2 * 3


def test_values_follow_move_alloc(job):
    assert [job.crashes("swapped") for _ in range(2)] == [[[12, 12]], [[21, 21]]]


def test_a_deallocation_that_frees_no_window(job):
    assert [job.crashes("forgotten") for _ in range(2)] == [[[1, 1]], [[2, 2]]]


def test_locks_and_events_start_afresh(job):
    assert job.crashes("held") == [[0, 1], [0, 0], [2, 0]]
    assert job.crashes("held") == [[0, 1], [0, 0], [4, 0]]


@pytest.mark.parametrize("naming", [0, 2])
def test_sync_images_of_all_is_a_checkpoint(job, naming):
    job.crashes("paired", naming, images=4)
    assert job.crashes("paired", naming, images=4) == [[7002, 7001, 7004, 7003]]


@pytest.mark.parametrize(
    ("case", "naming", "images"), [("staggered", 0, 3), ("paired", 1, 4), ("paired", 3, 4)]
)
def test_sync_images_of_some_is_none(job, case, naming, images):
    assert [job.crashes(case, naming, images=images) for _ in range(2)] == [[[0] * images]] * 2


@pytest.mark.parametrize("naming", [1, 3])
def test_sync_images_that_pair_up_are_checkpoints_on_request(job, naming):
    options = {"images": 4, "syncimages": "paired"}
    job.crashes("paired", naming, **options)
    assert job.crashes("paired", naming, **options) == [[7002, 7001, 7004, 7003]]


def test_those_that_do_not_pair_up_save_nothing_and_hold_nobody_up(job):
    options = {"images": 4, "syncimages": "paired"}
    (warning,) = job.run("unpaired", 1, **options).said
    assert "does not pair up" in warning
    assert [job.ends("unpaired", 2, **options) for _ in range(2)] == [[[0] * 4], [[1] * 4]]


def test_no_sync_images_is_a_checkpoint_on_request(job):
    assert [job.crashes("paired", 0, syncimages="none") for _ in range(2)] == [[[0, 0]]] * 2


def test_a_rerun_with_no_steps_left_need_not_allocate_those_of_a_step(job):
    assert [job.ends("buffered", steps) for steps in (2, 2, 3)] == [[[2, 2]], [[2, 2]], [[3, 3]]]


def test_a_program_that_never_meets_is_told(job):
    (warning,) = job.run("pairs_only", 1000, images=3).said
    assert "not being saved" in warning
    assert "Add a `sync all`" in warning


def test_sync_all_in_a_team_is_none(job):
    assert [job.crashes("teams") for _ in range(2)] == [[[0, 0]], [[1, 1]]]


def test_allocatable_components_come_back(job):
    assert job.crashes("components", 1) == [[2, 1], [3001, 3004], [30, 60]]
    assert job.ends("components") == [[3, 2], [4004, 4008], [33, 63]]
    assert job.ends("components") == [[4, 3], [5008, 5013], [36, 66]]


def test_components_of_static_coarrays(tmp_path):
    job = Job(build(HERE / "bags.f90", tmp_path), tmp_path / "kept")
    assert [job.ends() for _ in range(3)] == [[[n, 2 * n, 3 * n]] for n in (1, 2, 3)]


def test_only_changed_segments_are_written(job):
    first, second, third, fourth, unchanged = (row[0] for row in job.ends("sparse", images=1))
    assert min(first, second) > 4 << 20  # Each copy once.
    for written in (third, fourth):  # The copy is two checkpoints behind, and there is the record.
        assert 2 * 4096 < written < 3 * 4096
    assert unchanged == 0


def test_syncfreq_spaces_checkpoints_but_for_the_last(job):
    job.crashes("adds", 1, syncfreq="1h")
    assert job.ends("adds", syncfreq=3_600_000) == [[1, 1]]
    assert job.ends("adds") == [[2, 2]]


def test_unlink_keeps_the_files_only_after_a_crash(job):
    job.crashes("adds", 1, unlink="true")
    (job.folder / "OpenCoarrays_1.notes").write_text("mine")
    assert job.ends("adds", unlink="true") == [[2, 2]]
    assert job.files() == {"OpenCoarrays_1.notes": b"mine"}


@pytest.mark.full
@pytest.mark.parametrize("how", ["optimized and stripped", "shared library"])
def test_other_builds(tmp_path, how):
    program = tmp_path / "cases"
    if how == "shared library":
        command = ["gfortran", "-fcoarray=lib", HERE / "cases.f90", "-lcaf_openmpi", "-o", program]
        subprocess.run(command, cwd=tmp_path, check=True)
    else:
        build(HERE / "cases.f90", tmp_path, "-O3", "-s", "-static-libgfortran")
    for case, wanted in {"implied": 1, "swapped": 21, "forgotten": 2}.items():
        job = Job(program, tmp_path / case)
        job.crashes(case)
        assert job.crashes(case) == [[wanted] * 2]
    job = Job(program, tmp_path / "temporaries")
    assert [job.ends("temporaries") for _ in range(2)] == [[[6, 6]], [[12, 12]]]
