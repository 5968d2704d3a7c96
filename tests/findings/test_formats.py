import json
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.text import Text

from torchsan.findings.finding import Finding, Related
from torchsan.findings.formats import FORMATS, render, render_text
from torchsan.findings.formats.json import report_from_json
from torchsan.findings.registry import KINDS
from torchsan.findings.report import Report
from torchsan.regions.picture import Picture
from torchsan.source import paths
from torchsan.source.lines import remember
from torchsan.source.location import Location

MODEL = (
    "\n" * 17
    + "        features = torch.relu(self.second(image))\n        features[:, 1:2] += hint\n"
    + "\n" * 4
    + "loss.backward()\n"
)
SAMPLE = """\
error[saved-overwritten]: this write changes a tensor that backward still needs
  --> model.py:19:9, in Fuse.forward
   |
18 |         features = torch.relu(self.second(image))
   |                    ------------------------------ relu saved its result here
19 |         features[:, 1:2] += hint
   |         ^^^^^^^^^^^^^^^^^^^^^^^^ overwrites [:, 1:2] of float32[2, 4, 6, 6]: 72 of 288 elements
   |
  ::: model.py:24:1
24 | loss.backward()
   | --------------- needed here
   = help: let relu keep its own copy: `torch.relu(self.second(image)).clone()`
   = help: or keep the line as it is, inside `with torchsan.protect():`"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "START", str(tmp_path))

    def write(text, name="model.py"):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


@pytest.fixture
def sample(write):
    path = write(MODEL)
    return Finding(
        "saved-overwritten",
        "this write changes a tensor that backward still needs",
        Location(path, 19, 9, 19, 33, "Fuse.forward"),
        "overwrites [:, 1:2] of float32[2, 4, 6, 6]: 72 of 288 elements",
        [
            Related("saved", "relu saved its result here", Location(path, 18, 20, 18, 50, "Fuse.forward")),
            Related("needed", "needed here", Location(path, 24, 1, 24, 16)),
        ],
        help=[
            "let relu keep its own copy: `torch.relu(self.second(image)).clone()`",
            "or keep the line as it is, inside `with torchsan.protect():`",
        ],
    )


def report_of(*findings):
    report = Report()
    for finding in findings:
        report.add(finding)
    return report


def snippet(location, *related):
    others = [Related("saved", "there", other) for other in related]
    return render_text(Finding("lost-write", "m", location, "here", others)).splitlines()[3:]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_endtag(self, tag):
        self.text += "\n" * (tag == "pre")

    def handle_data(self, data):
        self.text += data


def test_the_compiler_style(sample):
    assert render_text(sample) == SAMPLE


def test_colour_and_html_change_no_text(sample):
    coloured = render_text(sample, color=True)
    assert "\x1b[" in coloured
    assert Text.from_ansi(coloured).plain == SAMPLE
    assert Page(report_of(sample)._repr_html_()).text == SAMPLE + "\ntorchsan: 1 finding\n"


def test_module_count_ranks_and_picture(sample):
    sample.module, sample.count, sample.ranks, sample.help = "act: ReLU(inplace=True)", 1200, [0, 3], ["use\n  this"]
    sample.picture = Picture((3,), (0,), (".#.",))
    assert render_text(sample).splitlines()[11:] == [
        "   |",
        "   | 0 1 2",
        "   | . # .",
        "   |",
        "   = note: inside act: ReLU(inplace=True)",
        "   = note: seen 1,200 times on ranks 0, 3",
        "   = help: use",
        "             this",
    ]
    assert sample.picture.html() in report_of(sample)._repr_html_()


def test_marks_on_one_line_and_a_line_between(write):
    path = write("a = f(x)\npass\ny = g(a).add_(1)\n")
    assert snippet(Location(path, 3, 5, 3, 17), Location(path, 3, 5, 3, 9), Location(path, 1, 5, 1, 9)) == [
        "1 | a = f(x)",
        "  |     ---- there",
        "2 | pass",
        "3 | y = g(a).add_(1)",
        "  |     ---- there",
        "  |     ^^^^^^^^^^^^ here",
    ]


def test_a_long_range_shows_its_ends(write):
    path = write("y = f(\n" + "    1,\n" * 6 + ") + 2\n")
    assert snippet(Location(path, 1, 5, 8, 2)) == [
        *["1 | y = f(", "  |     ^^"],
        *["2 |     1,", "  |     ^^"],
        *["3 |     1,", "  |     ^^"],
        "...",
        *["8 | ) + 2", "  | ^ here"],
    ]


@pytest.mark.parametrize("before", ["\t\t", "名前 = '😀'; ", "e\u0301 = 1; ", "'\x1b\u202e'; ", "x" * 5000 + "; "])
def test_the_mark_stands_under_its_text(write, before):
    path = write(f"{before}f('日本')  # {'y' * 500}\n")
    source, mark = snippet(Location(path, 1, len(before) + 1, 1, len(before) + 8))
    assert mark == "  | ".ljust(cell_len(source[: source.index("f(")])) + "^" * cell_len("f('日本')") + " here"
    assert len(source) < 200


def test_a_missing_or_shortened_file_keeps_the_label(write):
    assert (
        snippet(Location(write("x\n"), 7, 1, 7, 2)) == snippet(Location("gone.py", 7, 1, 7, 2)) == ["  | line 7: here"]
    )


def test_a_notebook_gives_cell_and_line(write):
    cells = [{"cell_type": "markdown", "source": ""}, {"cell_type": "code", "source": "%ls\nf()"}]
    report = report_of(
        Finding("lost-write", "m", Location(write(json.dumps({"cells": cells}), "a.ipynb"), 2, 1, 2, 4, cell=2))
    )
    assert "2 | f()" in str(report)
    for format in ("text", "html", "sarif", "github"):
        assert "a.ipynb:cell 2:2:1" in render(report, format)


def test_json_has_the_stated_fields_and_loads_back(sample):
    sample.picture, sample.facts, sample.ranks = Picture((3,), (0,), (".#.",)), {"a": "###[\udc80", "b": True}, [1]
    text = render(report_of(sample), "json")
    document = json.loads(text)
    [found] = document["findings"]
    assert (document["version"], found["kind"], found["count"], found["help"]) == (1, sample.kind, 1, sample.help)
    place = {"path": "model.py", "line": 24, "column": 1, "end_line": 24, "end_column": 16}
    assert found["related"][1] == {"role": "needed", "message": "needed here", "location": place}
    assert report_from_json(json.loads(text)).findings == [sample]


def test_sarif(write):
    inside, outside = Location(write("f()", "a b#.py"), 1, 1, 1, 4), Location("/lib/é.py", 2, 1, 2, 3)
    finding = Finding("lost-write", "t[0](x) {0}", inside, related=[Related("library", "", outside)])
    [run] = json.loads(render(report_of(finding), "sarif"))["runs"]
    [result] = run["results"]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == [result["ruleId"]]
    assert (result["level"], result["message"]["text"]) == ("warning", "t[0]\\(x) {{0}}\n[/lib/é.py:2:1](1): library")
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%20b%23.py", "uriBaseId": "%SRCROOT%"},
        "region": {"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 4},
    }
    assert result["relatedLocations"][0]["physicalLocation"]["artifactLocation"] == {"uri": "file:///lib/%C3%A9.py"}


def test_a_sarif_link_is_not_ended_by_its_path(write):
    at = Location(write("f()", "a](9){0}.py"), 1, 1, 1, 4)
    finding = Finding("lost-write", "m", at, related=[Related("read", "[x](7)", at)])
    [result] = json.loads(render(report_of(finding), "sarif"))["runs"][0]["results"]
    assert result["message"]["text"] == "m\n[a\\](9){{0}}.py:1:1](1): [x]\\(7)"


def test_each_sarif_rule_has_a_description_that_github_takes():
    findings = [Finding(kind, "m", Location("/a.py", 1, 1, 1, 2)) for kind in KINDS]
    rules = json.loads(render(report_of(*findings), "sarif"))["runs"][0]["tool"]["driver"]["rules"]
    assert len(rules) == len(KINDS)
    for rule in rules:
        assert re.fullmatch(r'[^#\n]{50,1020}\."?', rule["fullDescription"]["text"]), rule["id"]


@pytest.mark.parametrize("start", ["project", "project/src", "project/tests", "."])
@pytest.mark.parametrize("is_worktree", [False, True])
def test_services_get_paths_from_the_repositorys_root(start, is_worktree, tmp_path, monkeypatch):
    root = tmp_path / "project"
    for folder in "src", "tests":
        (root / folder).mkdir(parents=True)
    (root / ".git").touch() if is_worktree else (root / ".git").mkdir()
    monkeypatch.setattr(paths, "START", str(tmp_path / start))
    at = Location(str(root / "src" / "model.py"), 1, 1, 1, 4)
    report = report_of(Finding("lost-write", "m", at, related=[Related("read", "read", at)]))
    [run] = json.loads(render(report, "sarif"))["runs"]
    [result] = run["results"]
    assert run["originalUriBaseIds"]["%SRCROOT%"]["uri"] == f"{root.as_uri()}/"
    places = [each["physicalLocation"]["artifactLocation"] for each in result["locations"] + result["relatedLocations"]]
    assert places == [{"uri": "src/model.py", "uriBaseId": "%SRCROOT%"}] * 2
    assert re.search(",file=src/model.py,.*::src/model.py:1:1: m%0Asrc/model.py:1:1: read$", render(report, "github"))


def test_github(write):
    finding = Finding("leaf-write", "100%", Location(write("f()", "a,b:c.py"), 1, 1, 1, 4), help=["this"])
    assert render(report_of(finding), "github") == (
        "::error title=torchsan (leaf-write),file=a%2Cb%3Ac.py,line=1,endLine=1,col=1,endColumn=4"
        "::a,b:c.py:1:1: 100%25%0Ahelp: this"
    )


ACTIVE = ["\x1b[2J", "\x9b", "\r", "\n", "\u202e", "\u2028", "\udc80", "::error::", "##[", "#", " ", "<script>", "&lt;"]


@given(st.lists(st.sampled_from(ACTIVE), max_size=5).map("".join))
def test_text_stays_text(text):
    path = f"/nowhere/{text}.py"
    remember(path, f"f('{text}')")
    at = Location(path, 1, 1, 1, 9, function=text)
    report = report_of(Finding("lost-write", text, at, text, [Related("read", text, at)], [text], [text], module=text))
    report.faults.append(text)
    for format in (*FORMATS, "html"):
        output = render(report, format)
        assert output.replace("\n", "").isprintable()
        assert "##[" not in output
        assert len(re.findall(r"(?m)^\s*::(?!:)", output)) == (2 if format == "github" else 0)
    assert Page(render(report, "html")).tags == {"div", "pre", "span"}
