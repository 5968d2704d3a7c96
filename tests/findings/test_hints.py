"""Hints in a report, in each format, and from the two engines."""

import json

import pytest
import torch
from support.hinting import Flips

import torchsan
from torchsan.checks import session
from torchsan.cli import main
from torchsan.findings.finding import Finding
from torchsan.findings.formats import render
from torchsan.findings.formats.json import report_from_json
from torchsan.findings.registry import KINDS
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings, SettingsError
from torchsan.lint import analysis
from torchsan.lint.rule import Rule
from torchsan.source.location import Location


def made_up(line=1, path="a.py", *, is_hint=True):
    location = Location(str(path), line, 1, line, 2, "step")
    return Finding("lost-write", "maybe <lost>", location, notes=["a note"], help=["first", "second"], is_hint=is_hint)


def report_of(*entries, settings=None):
    report = Report(settings)
    for each in entries:
        report.add(each)
    return report


@pytest.mark.parametrize("strict", [False, True])
def test_a_hint_is_never_a_finding_and_fails_only_under_strict(strict):
    findings, hints = [], []
    report = Report(Settings(strict=strict), findings.append, hints.append)
    assert [report.add(made_up()), report.add(made_up())] == [True, False]
    assert (report.findings, findings) == ([], [])
    assert [hint.count for hint in report.hints] == [2] and hints == report.hints
    assert report.failures == (report.hints if strict else [])
    report.clear()
    assert report.hints == []


@pytest.mark.parametrize("order", [(True, False, True), (False, True, True), (True, True, False)])
@pytest.mark.parametrize("is_merged", [False, True])
def test_a_finding_supersedes_a_hint(order, is_merged):
    entries = [made_up(2), *(made_up(is_hint=is_hint) for is_hint in order)]
    report = Report.merged(map(report_of, entries)) if is_merged else report_of(*entries)
    assert [(each.location.line, each.count, each.is_hint) for each in report.findings] == [(1, 1, False)]
    assert [each.location.line for each in report.hints] == [2]


def test_settings_and_comments_silence_a_hint(tmp_path):
    path = tmp_path / "a.py"
    path.write_text("x\ny  # torchsan: ignore[lost-write]\n")
    assert [each.location.line for each in report_of(made_up(1, path), made_up(2, path)).hints] == [1]
    for table in 'select = ["leaf-write"]', 'ignore = ["lost-write"]', 'exclude = ["a.py"]':
        (tmp_path / "pyproject.toml").write_text(f"[tool.torchsan]\n{table}")
        assert report_of(made_up(1, path), settings=Settings.load(tmp_path)).hints == []


def test_strict_must_be_a_boolean(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.torchsan]\nstrict = "no"')
    with pytest.raises(SettingsError, match="strict must be true or false, not 'no'"):
        Settings.load(tmp_path)


def test_each_format_shows_a_hint_as_one():
    report = report_of(made_up(), made_up())
    assert str(report).splitlines() == [
        "hint[lost-write]: maybe <lost>",
        " --> a.py:1:1, in step (seen 2 times)",
        "  = help: first",
        "",
        "torchsan: no findings, 1 hint",
    ]
    [run] = json.loads(render(report, "sarif"))["runs"]
    assert [(each["ruleId"], each["level"]) for each in run["results"]] == [("lost-write", "note")]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == ["lost-write"]
    assert render(report, "github").startswith("::notice title=torchsan (lost-write)")
    html = report._repr_html_()
    assert "hint[lost-write]" in html and "maybe &lt;lost&gt;" in html and "second" not in html


def test_json_always_has_hints_with_a_findings_fields(tmp_path):
    assert json.loads(render(Report(), "json"))["hints"] == []
    assert report_from_json({"version": 1, "findings": []}).hints == []
    path = tmp_path / "a.py"
    report = report_of(made_up(1, path), made_up(2, path, is_hint=False), settings=Settings(strict=True))
    document = json.loads(render(report, "json"))
    [hint], [finding] = document["hints"], document["findings"]
    assert hint.keys() == finding.keys()
    loaded = report_from_json(document)
    assert (loaded.hints, loaded.findings) == (report.hints, report.findings)


@pytest.fixture
def flips(monkeypatch):
    monkeypatch.setattr(session, "CHECKS", [*session.CHECKS, Flips])
    monkeypatch.setattr(Flips, "described", 0)


@pytest.mark.parametrize(("dims", "hints", "findings", "described"), [("000", [3], [], 1), ("0101", [], [2], 2)])
def test_a_check_counts_repeats_without_describing_them(flips, dims, hints, findings, described):
    with torchsan.watch() as report:
        for dim in dims:
            torch.ones(2, 2).flip(int(dim)).sum().item()
    assert [each.count for each in report.hints] == hints
    assert [each.count for each in report.findings] == findings
    assert Flips.described == described


def test_a_hint_is_not_attached_to_an_error_even_under_strict(flips, tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text("[tool.torchsan]\nstrict = true")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(IndexError) as caught, torchsan.watch() as report:
        torch.ones(2).flip(5)
    assert not hasattr(caught.value, "__notes__")
    assert report.failures == report.hints != []


@pytest.mark.parametrize(
    ("filed", "flags", "status", "counts"),
    [
        ([True], [], 0, (0, 1)),
        ([True], ["--strict"], 1, (0, 1)),
        ([True, False], [], 1, (1, 0)),
        ([False, True], [], 1, (1, 0)),
    ],
)
def test_check_takes_hints_from_a_rule(tmp_path, monkeypatch, filed, flags, status, counts):
    class Steps(Rule):
        kind, triggers = KINDS["lost-write"], (".step(",)

        def after_step(self, optimizer, point):
            for is_hint in filed:
                self.found(point, is_hint=is_hint)

    monkeypatch.setattr(analysis, "RULES", [*analysis.RULES, Steps])
    (tmp_path / "a.py").write_text("import torch\ndef train(weights):\n    torch.optim.SGD(weights).step()\n")
    output = tmp_path / "report.json"
    assert main(["check", *flags, "--format=json", f"--output={output}", str(tmp_path)]) == status
    document = json.loads(output.read_text())
    assert (len(document["findings"]), len(document["hints"])) == counts
