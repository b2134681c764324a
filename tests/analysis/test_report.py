"""The page, and the export for Perfetto."""

import base64
import json
import subprocess
import sys
import zlib
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pytest
from analysis.browser import PROGRAM, browser
from analysis.written import MIB, event, get, put, written

import hetstage as hs
from benchmarks.report import generate
from hetstage.analysis.runs import _charts

AWKWARD = """</script><img src=x onerror="alert(1)">{{ 7*7 }} `&amp;' <!-- é,$x"""


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = Counter(), set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes |= dict(attributes).keys()

    def handle_data(self, text):
        self.texts.append(text)

    @property
    def data(self):
        return json.loads(next(text for text in self.texts if text.startswith('{"seconds"')))


def awkward_run(folder):
    named = {"variable": AWKWARD, "layout": AWKWARD}
    events = [
        put(1, wait=4, copy=1, **named),
        event("sim", "hold", 1, wait=4, detail=AWKWARD, variable=AWKWARD),
        get(6, task=AWKWARD, copy=2, detail="reader", **named),
        event("", "memory", 5, bytes=MIB, detail="used"),
    ]
    cause = {"kind": "task", "task": AWKWARD, "rank": 0, "text": AWKWARD, "log": "logs/x.log"}
    failure = {"rank": 0, "host": None, "text": AWKWARD}
    return written(
        folder,
        events,
        {"sim": 3, AWKWARD: {"status": "failed", "failure": failure}},
        **{"name": AWKWARD, "params": {"p": AWKWARD}, "warnings": [AWKWARD], "variables": {}},
        status="failed",
        cause=cause | {"output": [f"\x1b[31m{AWKWARD}\x1b[0m\udcff"]},
    )


def test_names_stay_text_and_nothing_is_fetched(tmp_path):
    run = awkward_run(tmp_path)
    page, digest = Parsed(run.report().read_text()), Parsed(run._repr_html_())
    assert (page.tags["script"], digest.tags["script"]) == (2, 0)
    for parsed in page, digest:
        assert not parsed.attributes & {"src", "href", "onerror"}
        assert AWKWARD in map(str.strip, parsed.texts)
        assert "\x1b" not in "".join(parsed.texts)
    assert page.data["timeline"]["groups"][1]["name"] == AWKWARD
    run._repr_html_().encode()


def test_a_failed_run_leads_with_the_cause(tmp_path):
    html = awkward_run(tmp_path).report().read_text()
    assert html.index("<section") == html.index('<section id="cause">') < html.index("<dl")


def test_the_graph_has_cycles_ensembles_and_variables_that_go_together(tmp_path):
    copies = {f"ana.{number}": {"ensemble": "ana"} for number in range(3)}
    events = [put(0), put(0, variable="v"), put(2, task="ana.0", variable="back")]
    events += [get(1, task=task, variable=name) for task in copies for name in "uv"]
    events.append(get(3, task="sim", variable="back"))
    html = written(tmp_path, events, {"sim": 1, **copies}, variables={}).report().read_text()
    graph = Parsed(html[html.index('<svg class="graph"') : html.index("</svg>")])
    assert {"sim", "ana", "3 \N{MULTIPLICATION SIGN} 1 rank", "u, v", "back"} < set(graph.texts)
    assert (graph.tags["rect"], html.count('class="edge')) == (4, 4)


def test_a_run_may_have_hundreds_of_variables(tmp_path):
    calls = [call(at, variable=f"v{n}") for call, at in [(put, 1), (get, 0)] for n in range(300)]
    run = written(tmp_path, calls)
    assert "v0" in run.report().read_text()
    assert run.waits["waited_for"].value_counts()["sim"] == 300


def test_bins_keep_each_ranks_time_and_the_peak_of_memory(tmp_path, monkeypatch):
    generate(tmp_path, 8, 3000)
    monkeypatch.setattr(_charts, "MOST_CALLS", 100)
    monkeypatch.setattr(_charts, "_MEMORY_BINS", 3)
    run = hs.load_run(tmp_path)
    data = Parsed(run.report().read_text()).data
    shares = np.frombuffer(zlib.decompress(base64.b64decode(data["timeline"]["shares"])), "u1")
    seconds = shares.reshape(8, -1, 3).mean(axis=1) / 255 * data["seconds"]
    expected = run.tasks[["wait_seconds", "convert_seconds", "copy_seconds"]]
    np.testing.assert_allclose([seconds[:6].sum(0), seconds[6:].sum(0)], expected, rtol=0.01)
    sizes = data["memory"]["used"][1]
    assert len(sizes) <= 6 and max(sizes) == run.memory["used_bytes"].max()


def test_the_command_writes_the_page_and_prints_the_findings(tmp_path):
    def report(*arguments, before="pass"):
        code = f"import sys; {before}; from hetstage.cli import main; main()"
        command = [sys.executable, "-c", code, "report", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    written(tmp_path, [put(0)])
    status, said = report(tmp_path)
    assert status == 0 and "Nobody read 'u'" in said and (tmp_path / "report.html").exists()
    status, said = report(tmp_path, "--perfetto", "-o", tmp_path / "no/such.json")
    assert status == 2 and said.startswith("cannot write")
    status, said = report(tmp_path, before="sys.modules['pandas'] = None")
    assert status == 1 and said.endswith("pip install 'hetstage[analysis]'\n")


def test_perfetto_gets_spans_that_nest_on_threads_and_others_apart(tmp_path):
    events = [
        put(1, wait=1, copy=0.5),
        put(1.2, 1, wait=2),
        event("sim", "hold", 1, wait=1, detail="ana"),
        get(3, wait=0.3, convert=0.2, copy=0.1, detail="server"),
        event("", "convert", 3, wait=0.1, copy=0.2, layout="F"),
        event("", "memory", 2, bytes=MIB, detail="resident"),
        event("", "view", 5, rank=4321),
    ]
    found = json.loads(written(tmp_path, events).to_perfetto().read_text())["traceEvents"]
    of = {phase: [each for each in found if each["ph"] == phase] for phase in "MXbeC"}
    assert sum(map(len, of.values())) == len(found)
    names = {each["tid"]: each["args"]["name"] for each in of["M"]}
    assert [(names[x["pid"]], x["name"], x["ts"], x["dur"]) for x in of["X"]] == [
        ("sim", "put u", 1_000_000, 1_500_000),
        ("sim", "wait", 1_000_000, 1_000_000),
        ("sim", "copy", 2_000_000, 500_000),
        ("ana", "get u", 3_000_000, 400_000),
        ("ana", "wait", 3_000_000, 100_000),
        ("ana", "convert", 3_100_000, 200_000),
        ("ana", "copy", 3_300_000, 100_000),
        ("(outside)", "view u", 5_000_000, 0),
    ]
    assert {names[x["tid"]] for x in of["X"]} == {"rank 0", "process 4321"}
    ends = {(each["cat"], each["id"], each["name"]): each["ts"] for each in of["e"]}
    assert {
        b["name"]: (b["ts"], ends[b["cat"], b["id"], b["name"]])
        for b in of["b"]
        if b["cat"] != "job"
    } == {
        "held by ana": (1_000_000, 2_000_000),
        "put u": (1_200_000, 3_200_000),
        "convert u to F": (3_100_000, 3_300_000),
    }
    assert [(each["ts"], each["args"]["resident"]) for each in of["C"]] == [(2_000_000, MIB)]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    if not PROGRAM:
        pytest.skip("Chromium is not installed")
    with browser(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


FIRST_TASK = "document.querySelectorAll('#lanes canvas')[1]"
WAIT, COPY, COMPUTE = [230, 159, 0], [0, 114, 178], [207, 216, 224]


def colour_at(page, across, y):
    pixel = f"getImageData({across} * {FIRST_TASK}.width, {y}, 1, 1)"
    return page(f"[...{FIRST_TASK}.getContext('2d').{pixel}.data]")[:3]


def point(page, action, across, y):
    """Returns what the page then says of that place."""
    frame = page(f"{FIRST_TASK}.getBoundingClientRect().toJSON()")
    page.mouse(action, frame["x"] + across * frame["width"], frame["y"] + y)
    return page("document.getElementById('tip-box').textContent")


@pytest.mark.full
def test_a_browser_draws_explains_and_zooms_four_ranks(page, tmp_path):
    page.open(awkward_run(tmp_path).report())
    assert page("document.querySelector('h1').firstChild.data.trim()") == AWKWARD
    assert [colour_at(page, across, 8) for across in (0.05, 0.3, 0.55)] == [COMPUTE, WAIT, COPY]
    said = point(page, "Moved", 0.3, 8).splitlines()
    assert said[0] == "sim rank 0" and said[1].startswith(f"put {AWKWARD}, step 0, 1 MiB")
    assert said[2:] == [f"wait 4 s for the queue of {AWKWARD}", "copy 1 s"]
    assert point(page, "Moved", 0.3, 28) == "sim rank 1\ncompute"
    point(page, "Pressed", 0.51, 8)
    point(page, "Released", 0.59, 8)
    assert colour_at(page, 0.05, 8) == COPY
    page("document.getElementById('reset').click()")
    assert colour_at(page, 0.05, 8) == COMPUTE
    assert (page.problems(), page("document.images.length")) == ([], 0)


@pytest.mark.full
def test_a_browser_draws_and_explains_summed_rows(page, tmp_path):
    sums = {"count": 500, "steps": 500, "step": 499, "span": 4}
    page.open(
        written(tmp_path, [put(2, copy=3, **sums), put(2, wait=1, variable="v", **sums)]).report()
    )
    assert [colour_at(page, *at) for at in [(0.1, 5), (0.4, 5), (0.4, 16)]] == [COMPUTE, COPY, WAIT]
    said = point(page, "Moved", 0.4, 8).splitlines()
    assert said[1:3] == ["500 \N{MULTIPLICATION SIGN} put u, up to step 499, 1 MiB, C", "copy 3 s"]
    assert len(said) == 5 and page.problems() == []


@pytest.mark.full
@pytest.mark.parametrize(("ranks", "last"), [(1000, "rank 749"), (4096, "rank 3070 and 1 more")])
def test_a_browser_shows_each_of_very_many_ranks(page, tmp_path, ranks, last):
    generate(tmp_path, ranks, 100_000)
    page.open(hs.load_run(tmp_path).report(), height=10_000)
    assert page(f"{FIRST_TASK}.height") < 200
    assert WAIT in [colour_at(page, across / 100, 100) for across in range(40, 60)]
    page("document.querySelector('#lanes button').click()")
    assert point(page, "Moved", 0.5, page(f"{FIRST_TASK}.height") - 2).startswith(f"sim {last}\n")
    assert page.problems() == []
