"""Four times the program takes four times the work. Work is counted in calls, and never timed."""

import cProfile
import itertools

import pytest
from support.corpus import BAD_PROGRAMS
from support.repeating import LAYOUTS, write_repeated

from torchsan.checks.base import Reporter
from torchsan.findings.finding import Finding, Related
from torchsan.findings.formats import render
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings
from torchsan.lint.command import check
from torchsan.source.location import Location

MOST_GROWTH = 4.4
SHAPES = list(itertools.product(LAYOUTS, (False, True)))
BODIES = {
    "a dropped result": "x = torch.zeros(3)\nx.clamp(0, 1)\nprint(x)",
    "a binding under with": "with torch.enable_grad():\n    y = torch.ones(3, requires_grad=True).exp()\n"
    "y += 1\ny.sum().backward()",
    "containers": "a = torch.zeros(3)\nb = [a]\nc = {'a': a}\na.add_(1)\nfor i in range(2):\n    d = lambda: i",
    "callers": "def f():\n    p = torch.ones(3, requires_grad=True)\n    p += 1\n    return p\n"
    "def g():\n    return f()",
}


def calls_made_by(work):
    profile = cProfile.Profile()
    profile.runcall(work)
    return sum(each.callcount for each in profile.getstats())


def checked_in_each_format(path):
    report = check([str(path)], Settings())
    assert not report.faults
    assert not report.problems
    for format in ("text", "json", "sarif"):
        render(report, format)
    return report


def growth(short, long):
    checked_in_each_format(short)  # imports what it needs
    first, second = (calls_made_by(lambda path=path: checked_in_each_format(path)) for path in (short, long))
    return second / first


def programs_and_shapes():
    """The first program of each kind that `check` finds, by default in one shape and otherwise in all."""
    first = {each.kind: each for each in reversed(BAD_PROGRAMS) if each.verdicts["check"]}
    for (number, program), shape in itertools.product(enumerate(first.values()), SHAPES):
        marks = () if shape == SHAPES[number % len(SHAPES)] else pytest.mark.exhaustive
        yield pytest.param(program, *shape, marks=marks, id=f"{program.name}-{shape[0]}-{shape[1]}")


@pytest.mark.parametrize(("program", "layout", "renames"), list(programs_and_shapes()))
def test_each_kind(tmp_path, program, layout, renames):
    paths = [write_repeated(tmp_path, program.source, count, layout, renames=renames) for count in (3, 12)]
    assert growth(*paths) < MOST_GROWTH


@pytest.mark.parametrize(
    ("body", "layout", "renames"),
    [
        ("a dropped result", "notebook", False),
        ("a binding under with", "module", False),
        ("containers", "function", True),
        ("callers", "module", True),
    ],
)
def test_longer_programs(tmp_path, body, layout, renames):
    source = f"import torch\n{BODIES[body]}"
    paths = [write_repeated(tmp_path, source, count, layout, renames=renames) for count in (15, 60)]
    assert growth(*paths) < MOST_GROWTH


@pytest.mark.parametrize(
    "lines", ["x.clamp(0, 1)\nprint(x)\n", "x.clamp(0, 1)\n", "x.clamp(0, 1)  # torchsan: ignore\nprint(x)\n"]
)
def test_many_findings_about_one_variable(tmp_path, lines):
    paths = [tmp_path / "short.py", tmp_path / "long.py"]
    for path, count in zip(paths, (15, 60), strict=True):
        path.write_text(f"import torch\nx = torch.zeros(3)\n{lines * count}print(x)\n")
    assert growth(*paths) < MOST_GROWTH
    assert len(checked_in_each_format(paths[1]).findings) == (0 if "ignore" in lines else 60)


def test_a_chain_of_views_is_followed_once(tmp_path):
    paths = [tmp_path / "short.py", tmp_path / "long.py"]
    for path, count in zip(paths, (3, 12), strict=True):
        path.write_text("import torch\nx = torch.zeros(3)\n" + "x = x.view(3)\n" * count + "x.clamp(0, 1)\nprint(x)\n")
    assert growth(*paths) < MOST_GROWTH


def test_filing_findings_that_all_show_one_line():
    def file(count):
        reporter, backward = Reporter(Report()), Related("needed", "", Location("train.py", 1, 1, 1, 2))
        for line in range(2, count + 2):
            reporter.file(Finding("saved-overwritten", "", Location("train.py", line, 1, line, 2), related=[backward]))
        assert len(reporter.report.findings) == count

    file(1)
    assert calls_made_by(lambda: file(200)) < MOST_GROWTH * calls_made_by(lambda: file(50))
