"""What the tables and findings make of runs whose every time is known."""

import json

import pytest
import yaml
from analysis.written import MIB, event, get, put, write_trace, written

import hetstage as hs
from hetstage.workflow.launch.missed_steps import missed_steps
from hetstage.workflow.spec import schema

STEPS = range(10)
PUTS = [put(step, step) for step in STEPS]
GETS = [get(step + 0.5, step) for step in STEPS]


def hold(step, seconds, reader="ana"):
    return event("sim", "hold", step, step, wait=seconds, detail=reader)


def memory(start, size, gauge="used", server=0):
    return event("", "memory", start, bytes=size, detail=gauge, server=server)


def conversion(step, **columns):
    return event("", "convert", step, step, bytes=MIB, layout="F", copy=0.01) | columns


def rows(table, *columns):
    return list(table[list(columns)].itertuples(index=False, name=None))


def test_a_ranks_time_is_counted_once(tmp_path):
    run = written(
        tmp_path,
        [
            put(0, wait=1, copy=0.5),
            put(1, 1, wait=1),  # Half of it passes beside the first.
            put(0, rank=1, op="reserve", wait=0.25, copy=3),
            get(2, wait=1, convert=0.75, copy=0.5, detail="server"),
            get(4, 1, wait=0.5, copy=2, detail="reader"),
        ],
        {"sim": 2, "ana": 1},
    )
    kinds = (f"{kind}_seconds" for kind in ("compute", "wait", "copy", "convert"))
    assert rows(run.tasks, *kinds) == [(17.75, 1.75, 0.5, 0), (6, 0.75, 0.5, 2.75)]
    assert rows(run.variables, "steps", "put_bandwidth", "get_bandwidth") == [
        (2, 2 * MIB, 2 * MIB / 2.5)
    ]


def test_each_wait_has_its_cause(tmp_path):
    events = [
        event("ana", "steps", 0, wait=1),
        put(0.5, wait=0.5),
        get(1.1),
        get(1.2, fetched=MIB),
        get(1.3, 7, wait=0.1, error="timeout"),
        put(2, 2, wait=1),
        hold(2, 0.5, "other"),
        hold(2, 1),
        put(4, 4, wait=1),
        hold(4, 1, ""),
    ]
    run = written(tmp_path, events)
    assert rows(run.waits, "cause", "waited_for", "error") == [
        ("data", "sim", ""),
        ("service", "", ""),
        ("service", "", ""),
        ("network", "", ""),
        ("data", "sim", "timeout"),
        ("queue", "ana", ""),
        ("memory", "", ""),
    ]
    assert len(run.transfers) == 5


def test_memory_holds_its_value_on_each_server(tmp_path):
    samples = [
        memory(1, 8),
        memory(2, 5, server=1),
        memory(3, 4, "replica"),
        memory(3, 0, "replica"),
    ]
    table = written(tmp_path, samples).memory
    assert rows(table, "time", "server", "used_bytes", "replica_bytes") == [
        (1, 0, 8, 0),
        (2, 1, 5, 0),
        (3, 0, 8, 4),
        (3, 0, 8, 0),
    ]


def test_the_files_of_all_servers_are_read_on_the_runs_clock(tmp_path):
    write_trace(tmp_path / "trace.csv.1", [put(3, 1, server=1)])
    run = written(tmp_path, [put(4)], epoch=1002.5)
    assert rows(run.transfers, "server", "start") == [(1, 0.5), (0, 1.5)]


def test_a_smooth_run_has_no_findings(tmp_path):
    assert written(tmp_path, [*PUTS, *GETS, hold(5, 0.1), memory(0, MIB)]).findings == []


READERS = {"sim": 1, "ana": 1, "b": 1, "c": 1}
CASES = {
    "a slow reader": (
        [*PUTS, *GETS, *(hold(step, 0.9) for step in range(2, 9))],
        {},
        "held",
        "'ana' held 'sim' back for 6.3 s, 63% of that task's time: its queue of 'u' was full at 7 ",
        "tasks: {ana: {reads: {u: {every: 4}}}}",
    ),
    "a reader's one delay": (
        [*PUTS, *GETS, hold(5, 1)],
        {},
        "held",
        "1 of 10 steps",
        "tasks: {ana: {reads: {u: {queue: 6}}}}",
    ),
    "a reader that starts late": (
        [*PUTS, *GETS, hold(4, 1), *(hold(step, 0.01) for step in range(5, 10))],
        {},
        "held",
        "6 of 10 steps",
        "tasks: {ana: {reads: {u: {queue: 6}}}}",
    ),
    "no memory": (
        [*PUTS, *GETS, hold(5, 1, ""), memory(0, 3 * MIB)],
        {},
        "memory",
        "'sim' waited 1 s, 10% of its time, for staging memory",
        "staging: {memory: 6MiB}",
    ),
    "spilling": (
        [*PUTS, *GETS, memory(0, 3 * MIB), memory(1, 2 * MIB, "spilled")],
        {},
        "spilled",
        "2.0 MiB",
        "staging: {memory: 6MiB}",
    ),
    "three readers of a box": (
        PUTS
        + [
            get(step + 0.5, step, task=task, bytes=8, layout="F", detail="reader", copy=0.01)
            for step in STEPS
            for task in ("ana", "b", "c")
        ],
        {"tasks": READERS, "policy": "rad"},
        "repeated",
        "to F 3 times at 10 of 10 steps, by 'ana', 'b' and 'c'. The repeats took 200 ms",
        "data: {u: {policy: rasar}}",
    ),
    "two cuts of the whole": (
        PUTS
        + [row | {"detail": "server"} for row in GETS]
        + [conversion(step, box=box) for step in STEPS for box in ("[0:8]", "[0:9]")],
        {"policy": "rasar"},
        "repeated",
        "twice at 10 of 10 steps, by the servers",
        "data: {u: {policy: rasia}}",
    ),
    "conversions for nobody": (
        [*PUTS, *GETS, *map(conversion, STEPS)],
        {"policy": "rasia"},
        "unused",
        "10 of the servers' 10 conversions",
        "data: {u: {policy: sahr}}",
    ),
    "waits for conversions": (
        PUTS + [row | {"wait": 0.1, "convert": 0.1, "detail": "server"} for row in GETS],
        {"policy": "rasar"},
        "converting",
        "'ana' spent 1 s, 10% of its time",
        "data: {u: {policy: sahr}}",
    ),
    "gets that change the order": (
        PUTS + [row | {"copy": 0.1, "layout": "F", "detail": "reader"} for row in GETS],
        {},
        "converting",
        "take a `view`",
        "",
    ),
    "copies": (PUTS + [row | {"copy": 0.3} for row in GETS], {}, "copying", "stage.view", ""),
    "an idle reader": (
        PUTS + [get(step - 0.75, step, wait=0.75) for step in STEPS[1:]],
        {},
        "idle",
        "'ana' waited 6.75 s, 68% of its time, for 'sim'",
        "",
    ),
    "other hosts": (
        PUTS + [row | {"wait": 0.3, "fetched": MIB} for row in GETS],
        {},
        "network",
        "'ana' waited 3 s",
        "tasks: {ana: {near: sim}}",
    ),
    "a late rank": (
        GETS + [put(n + 0.4 * (rank == 1), n, rank=rank) for n in STEPS for rank in range(3)],
        {"tasks": {"sim": 3, "ana": 1}},
        "straggler",
        "Rank 1 of 'sim' was the last to put 10 of 10 steps of 'u', typically 400 ms",
        "",
    ),
    "lost steps": (
        PUTS + GETS,
        {"reading": {"skipped": 3, "when_full": "drop"}},
        "skipped",
        "'ana' lost 3 of 10 steps",
        "tasks: {ana: {reads: {u: {when_full: block}}}}",
    ),
    "no reader": (PUTS, {}, "unread", "Nobody read 'u': 10.0 MiB", ""),
    "timeouts": ([*PUTS, *GETS, get(0.6, 99, wait=1, error="timeout")], {}, "timeout", "1 s", ""),
    "a gap": ([*PUTS, *GETS, event("", "dropped", 3, bytes=1234)], {}, "dropped", "1,234", ""),
}


@pytest.mark.parametrize("case", CASES)
def test_a_finding_names_the_cause_and_a_setting_that_exists(tmp_path, case):
    events, options, kind, words, setting = CASES[case]
    (finding,) = written(tmp_path, events, **options).findings
    assert (finding.kind, finding.setting) == (kind, setting)
    assert words in str(finding)
    change = yaml.safe_load(setting) or {}
    ana = {"command": ["x"]} | change.pop("tasks", {}).get("ana", {})
    schema.validate({"name": "w", "tasks": {"ana": ana}, **change})


def test_an_ensemble_that_shares_the_steps_is_told_to_grow(tmp_path):
    copies = ["ana.0", "ana.1"]
    holds = [hold(step, 0.5, copy) for step in range(1, 9) for copy in copies]
    readers = {copy: {"skipped": 0, "queue": 1, "every": 1, "share": True} for copy in copies}
    (finding,) = written(
        tmp_path,
        PUTS + holds + [get(9.5, task="ana.0")],
        {"sim": 1} | {copy: {"ensemble": "ana"} for copy in copies},
        variables={"u": {"writers": ["sim"], "readers": readers}},
    ).findings
    assert finding.text.startswith("'ana' held 'sim' back for 4 s")
    assert finding.setting == "tasks: {ana: {copies: 4}}"


def test_a_reader_is_not_called_idle_when_another_holds_its_writer(tmp_path):
    idle = [event("b", "steps", step, step, wait=0.9) for step in STEPS]
    holds = [hold(step, 0.8) for step in STEPS]
    late = [put(step, step, wait=0.8) for step in STEPS]
    run = written(tmp_path, idle + late + holds + GETS, READERS)
    assert [finding.kind for finding in run.findings] == ["held"]


def test_a_services_trace_can_be_loaded_by_itself(tmp_path):
    with hs.serve(trace=tmp_path / "t.csv") as service, hs.connect(service.address) as stage:
        stage.put("NA", [1.0, 2.0])
        stage.get("NA")
    run = hs.load_run(tmp_path / "t.csv")
    assert rows(run.transfers, "task", "op", "variable", "bytes") == [
        ("(outside)", op, "NA", 16) for op in ("put", "get")
    ]
    assert run.report() == tmp_path / "report.html"


def test_missed_steps_take_few_lines_however_many_copies_and_variables(tmp_path):
    copies = [f"ana.{n}" for n in range(1000)]
    reader = {"skipped": 2, "latest": True, "missed": {"latest": 2, "dropped": 0}}
    variables = {
        f"v{n}": {
            "writers": ["sim"],
            "readers": dict.fromkeys(copies[: 1000 if n < 2 else 1], reader),
        }
        for n in range(20)
    }
    variables["v19"]["readers"] = {"ana.7": reader | {"missed": reader["missed"] | {"holes": 1}}}
    tasks = {"sim": 1} | {copy: {"ensemble": "ana"} for copy in copies}
    run = written(tmp_path, PUTS, tasks, variables=variables)
    assert missed_steps(json.loads((tmp_path / "summary.json").read_text()), 3) == [
        "'ana.7' missed 3 steps of 'v19': 1 had a hole, 2 passed over for the latest",
        "1,000 copies of 'ana' missed 2,000 steps of 'v0': 2,000 passed over for the latest",
        "and 18 more: see summary.json",
    ]
    assert "1 had a hole" in run.report().read_text()
