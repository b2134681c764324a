"""What Jupyter shows of a stage, a variable and a step."""

from xml.etree import ElementTree

import numpy as np
import pytest
from analysis.staging import field, service, stage  # noqa: F401

import hetstage as hs

# ruff: noqa: F811 - fixtures are imported


def cells(thing):
    root = ElementTree.fromstring(thing._repr_html_())
    assert {node.tag for node in root.iter()} <= {
        "table",
        "caption",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    return {row[0].text: [cell.text for cell in row[1:]] for row in root.iter("tr")}


def test_a_stage_lists_its_variables(stage):
    for step in range(0, 80, 10):
        stage.put("u", field(16, 8), step)
    assert cells(stage)["u"] == ["(16, 8)", "float64", "0, 10, …, 70 (8)", "8.0 KiB"]
    stage.close()
    assert stage._repr_html_() is None


def test_a_variable_has_its_complete_steps(stage):
    stage.put("v", field(2, dtype="i2"), 4)
    stage.put("v", field(1, dtype="i2"), 5, box=np.s_[:1], shape=2)
    variable = stage.variable("v")
    assert (variable.steps, variable.shape, variable.dtype) == ([4], (2,), "i2")
    assert cells(variable)["steps"] == ["4"]
    stage.delete("v")
    assert repr(stage.variable("v")) == "<hetstage.VariableInfo 'v': steps none; held 0 B>"
    with pytest.raises(hs.MissingData, match="typo"):
        stage.variable("typo")


def test_names_stay_text(stage):
    name = "<b onclick='f()'>$x$ & \"y\"</b>"
    stage.put(name, {"<i>": [1]}, attrs={name: name, "long": list(range(1000))})
    assert "<i>" in cells(stage)[name][1]
    assert name in ElementTree.fromstring(stage.variable(name)._repr_html_())[0].text
    shown = cells(stage.info(name))
    assert shown[f"attrs[{name!r}]"] == [name]
    assert len(shown["attrs['long']"][0]) < 400


def test_a_long_table_says_what_it_leaves_out(stage):
    stage.put("many", 0, attrs={str(number): 0 for number in range(200)})
    assert "and 103 more" in cells(stage.info("many"))
