"""The table, the JSON and the diagram."""

import json
import re
import subprocess
import sys
from dataclasses import fields, replace
from html.parser import HTMLParser
from pathlib import Path
from typing import get_args
from xml.etree import ElementTree

import pytest

from torchsan.findings.formats.escape import width
from torchsan.flow import model, text
from torchsan.flow.model import BackwardCall, CutPath, Fate, Flow, Gradient, LossTerm, OptimizerSteps, ParameterGroup
from torchsan.source.location import Location
from torchsan.source.paths import absolute

MARKUP = "<b>&amp;</b></svg>\x1b[31m\u202e"


def sample(word="net", fate="stepped"):
    """A flow with the word wherever a user's text can be."""
    at = Location(absolute(f"{word}.py"), 7, 1, 7, 9)
    cuts = CutPath("detach", at, (f"{word}.cut",)), CutPath("no_grad", at, (word,))
    terms = LossTerm(f"{word}(inputs).square().mean()", at, 3, (word,), cuts), LossTerm(word, at, 1, (), cuts)
    gradient = Gradient(word, fate, (f"opt_{word}",), 2, 1, at)
    status = "trained" if fate in ("stepped", "by-hand") else "undecided"
    return Flow(
        (BackwardCall(f"{word}.backward()", at, (at,), 3, terms, (gradient,), word),),
        (
            ParameterGroup(word, word, (word,), (f"{word}.weight",), 124_439_808, (f"opt_{word}",), status),
            ParameterGroup(f"{word}.cut", None, (), (f"{word}.cut",), 1, (), "unreached"),
        ),
        (OptimizerSteps(f"opt_{word}", word, 2),),
        f"the program raised {word}",
        (word,),
        (word,),
    )


class Page(HTMLParser):
    """The tags, the attributes and the text of some HTML."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("columns", [30, 44, 60, 80, 120])
@pytest.mark.parametrize("word", ["net", "識別器" * 4, "a_very_long_name" * 5])
def test_the_table_fits_the_terminal_and_loses_nothing(word, columns):
    flow = replace(sample(word), faults=())
    table = text.render(flow, columns=columns)
    assert max(map(width, table.splitlines())) <= columns
    assert sorted("".join(table.split())) == sorted("".join(text.render(flow, columns=140).split()))


def test_the_table_is_ascii_and_colour_adds_nothing():
    plain, coloured = text.render(sample()), text.render(sample(), color=True)
    assert plain.isascii()
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == plain != coloured
    assert str(sample()) == repr(sample()) == plain
    assert "124M" in plain


@pytest.mark.parametrize("fate", get_args(Fate))
def test_each_fate_has_its_words_in_both_pictures(fate):
    flow = sample(fate=fate)
    flow = replace(flow, backwards=(replace(flow.backwards[0], gradients=(Gradient("net", fate),)),))
    word = re.search(r"--> net  +(.*?)  ", flow.render())[1]
    assert word in Page(flow.render("html")).text


def test_users_text_stays_text():
    flow = sample(MARKUP)
    assert not {"\x1b", "\u202e"} & set(flow.render() + flow.render("json") + flow._repr_html_())
    for html in (flow.render("html"), flow._repr_html_()):
        assert "<b>&amp;</b></svg>\\x1b[31m\\u202e" in Page(html).text
    assert Page(flow.render("html")).tags.count("b") == Page(sample().render("html")).tags.count("b")


def test_the_page_needs_no_other_file():
    source = sample("識別器").render("html")
    page = Page(source)
    assert source.isascii()
    assert not {"script", "link", "img", "iframe"} & set(page.tags)
    assert not {"href", "src"} & page.attributes
    assert not re.search(r"url\(|@import|https?:", source)
    assert "prefers-color-scheme: dark" in source
    assert "style" not in Page(sample()._repr_html_()).tags  # a notebook would strip it, or apply it to itself


@pytest.mark.parametrize("word", ["net", "a_very_long_name" * 20])
def test_no_two_boxes_of_the_diagram_overlap(word):
    svg = ElementTree.fromstring(re.search(r"<svg viewBox.*</svg>", sample(word)._repr_html_())[0])
    *_, right, bottom = map(float, svg.get("viewBox").split())
    boxes = sorted([float(each.get(name)) for name in ("x", "y", "width", "height")] for each in svg.iter("rect"))
    assert len(boxes) == 5
    for at, (x, y, wide, high) in enumerate(boxes):
        assert x + wide <= right and 0 <= y <= bottom - high
        assert all(other[0] > x + wide or other[1] > y + high for other in boxes[at + 1 :])


@pytest.mark.parametrize("flow", [Flow(), sample(), sample(MARKUP)], ids=["empty", "plain", "markup"])
def test_json_loads_back(flow):
    assert Flow.from_json(flow.render("json")) == flow
    assert Flow.from_json(json.dumps(json.loads(flow.render("json")) | {"later": 1})) == flow


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"version": 1', '"version": 2'),
        ('"backwards"', '"findings"'),
        ('"stepped"', '"eaten"'),
        ('"count": 3', '"count": "3"'),
        ('"terms"', '"words"'),
        ('"module": "net"', '"module": "other"'),
    ],
)
def test_what_is_no_flow_is_refused(old, new):
    with pytest.raises(ValueError, match="torchsan flow"):
        Flow.from_json(sample().render("json").replace(old, new))


def test_an_unknown_format():
    with pytest.raises(ValueError, match="text, json, html"):
        Flow().render("svg")


def test_the_manual_has_each_field_and_each_value():
    page = (Path(__file__).parents[2] / "docs" / "flow.md").read_text()
    classes = Flow, BackwardCall, LossTerm, CutPath, Gradient, ParameterGroup, OptimizerSteps
    names = {field.name for each in classes for field in fields(each)} | {*get_args(Fate), *get_args(model.Status)}
    assert {name for name in names if f"`{name}`" not in page} == set()


def test_a_stored_flow_is_drawn_without_torch():
    code = "import sys; from torchsan.flow.model import Flow; flow = Flow.from_json(sys.stdin.read());"
    code += "print(flow, flow.render('html')); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], input=sample().render("json"), text=True, check=True)
