"""Fills in the templates. They escape all that they are given, so names stay text."""

import re
from functools import cache
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hetstage.analysis.runs import _charts, _formatting, _graph
from hetstage.analysis.runs._findings import Finding
from hetstage.analysis.runs._tables import Tables
from hetstage.base.sizes import format_size
from hetstage.base.text import counted
from hetstage.workflow.launch.missed_steps import missed_steps
from hetstage.workflow.launch.outcome import counts_text, large_ensembles, tolerated_failures

_MOST_LINES = 50


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "size": format_size,
        "duration": _formatting.duration,
        "percent": _formatting.percent,
        "counted": counted,
        "cut_at_code": re.compile("`").split,
    }
    return environment


def _outline(tables: Tables, findings: list[Finding]) -> dict[str, Any]:
    tasks, variables = tables.tasks, tables.variables
    summary = tables.record.summary
    large = large_ensembles(summary)
    # Of large ensembles, the lines that are left show the failed copies, and then the first.
    ranking = sorted(
        (summary["tasks"][name].get("ensemble") in large, status != "failed", position)
        for position, (name, status) in enumerate(tasks["status"].items())
    )
    shown = tasks.iloc[sorted(position for *_, position in ranking[:_MOST_LINES])]
    return {
        "record": tables.record,
        "summary": summary,
        "cause": tables.record.cause(),
        "findings": findings,
        "missed": missed_steps(summary, _MOST_LINES),
        "ensembles": [f"{name}: {counts_text(each['counts'])}" for name, each in large.items()],
        "tolerated": tolerated_failures(summary),
        "tasks": shown.reset_index().to_dict("records"),
        "more_tasks": len(tasks) - len(shown),
        "variables": variables.sort_values("put_bytes", ascending=False, kind="stable")
        .head(_MOST_LINES)
        .fillna(0)
        .reset_index()
        .to_dict("records"),
        "more_variables": max(len(variables) - _MOST_LINES, 0),
    }


def digest(tables: Tables, findings: list[Finding]) -> str:
    """For a notebook's cell."""
    html = _templates().get_template("digest.html").render(_outline(tables, findings))
    return html.encode(errors="replace").decode()  # Paths need not be UTF-8.


def report(tables: Tables, findings: list[Finding]) -> str:
    record, seconds = tables.record, tables.record.seconds or 1.0
    outline = _outline(tables, findings)
    variables = outline["variables"]
    for variable in variables:
        rates = [
            _charts.traffic(moves[moves["variable"] == variable["variable"]], seconds)
            for moves in (
                side[["variable", "start", "span", "bytes", "is_summed"]]
                for side in (tables.puts, tables.gets)
            )
        ]
        variable["peak_rate"] = peak = max(rate.max() for rate in rates)
        variable["traffic"] = [_bars(rate / (peak or 1)) for rate in rates]
    held = tables.holds.groupby(["variable", "reader"])["seconds"].sum()
    memory = _charts.memory(tables, seconds)
    template = _templates().get_template("report.html")
    return template.render(
        outline,
        graph=_graph.draw(tables, set(held.index[held > 0.02 * seconds])),
        totals=tables.tasks[["ranks", "put_bytes", "get_bytes"]].sum().to_dict(),
        fastest=max((v[f"{s}_bandwidth"] for v in variables for s in ("put", "get")), default=0),
        conversions=_conversions(tables.conversions),
        peak=max(memory["used"][1]) if "used" in memory else 0,
        data={
            "seconds": seconds,
            "timeline": _charts.timeline(tables, seconds),
            "memory": memory,
            "limit": record.summary["stats"].get("memory_bytes", 0),
        },
    )


def _bars(heights: NDArray[np.float64]) -> str:
    """An SVG path of lines that rise from 0, each to at most 1."""
    return "".join(f"M{x + 0.5},0V{max(h, 0.08):.2f}" for x, h in enumerate(heights) if h > 0)


def _conversions(conversions: pd.DataFrame) -> list[dict[Any, Any]]:
    sums = (
        conversions.assign(wasted=conversions["outcome"] != "used")
        .groupby(["variable", "layout", "by"], observed=True)
        .agg(
            count=("count", "sum"),
            bytes=("bytes", "sum"),
            seconds=("seconds", "sum"),
            wasted=("wasted", "sum"),
        )
    )
    return list(sums.nlargest(_MOST_LINES, "seconds").reset_index().to_dict("records"))
