"""Each program in programs/ marks its findings with `#! kind`, and is also run: PyTorch has to agree."""

import re
from pathlib import Path

import pytest
import torch
from support.lint import execute, findings_in

from torchsan.findings.registry import KINDS

FOLDER = Path(__file__).parent / "programs"


def programs(name):
    parts = re.split(r"^--- (.*)\n", (FOLDER / f"{name}.txt").read_text(), flags=re.MULTILINE)
    return [pytest.param(code, id=title) for title, code in zip(parts[1::2], parts[2::2], strict=True)]


def assert_found_as_marked(code):
    marked = [(line.partition("#! ")[2], n) for n, line in enumerate(code.splitlines(), 2) if "#! " in line]
    findings = findings_in(code)
    assert [(finding.kind, finding.location.line) for finding in findings] == marked
    assert all(finding.label and finding.help for finding in findings)


@pytest.mark.parametrize("code", programs("raises"))
def test_bugs_on_which_pytorch_raises(code):
    assert_found_as_marked(code)
    words = "inplace|in-place|Inplace|second time|deepcopy|index_select|gather|indices|memory location"
    with pytest.raises((RuntimeError, TypeError, IndexError), match=words):
        execute(code)


@pytest.fixture
def empty_holds_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("code", programs("silent"))
def test_silent_bugs(code, empty_holds_nan):
    assert_found_as_marked(code)
    execute(code)  # its last line asserts the damage


@pytest.mark.parametrize("code", programs("clean"))
def test_correct_programs(code, empty_holds_nan):
    assert findings_in(code) == []
    execute(code)


def test_every_kind_has_a_rule():
    text = "".join(path.read_text() for path in FOLDER.glob("*.txt"))
    assert set(re.findall(r"#! (\S+)", text)) == set(KINDS)


@pytest.mark.parametrize(
    ("before", "line", "after"),
    [
        ("t = torch.zeros(5)", "t[[2, 4]].copy_(torch.ones(2))", "assert t.sum() == 2"),
        ("t = torch.ones(5)", "t[t > 0].mul_(1 + 1)", "assert t.sum() == 10"),
        ("t = torch.ones(5)", "t[[0]].clamp_(max=0)", "assert t.sum() == 4"),
        ("t = torch.ones(5)", "t.clamp(max=0)", "assert t.sum() == 0"),
        ("t = torch.zeros(3); i = torch.randint(3, (9,))", "t[i] -= 1", "assert t.sum() == -9"),
        (
            "w = torch.ones(2, requires_grad=True); y = w.exp()",
            "y *= 1 + 1",
            "y.sum().backward(); assert y[0] == w.grad[0]",
        ),
        ("y, _ = torch.ones(2, requires_grad=True).neg().chunk(2)", "y.abs_()", "assert y == 1"),
    ],
)
def test_the_line_in_the_help_mends_the_program(before, line, after):
    (finding,) = findings_in(f"{before}\n{line}\n{after}")
    mended = f"{before}\n{re.search('`(.*)`', finding.help[0])[1]}\n{after}"
    assert findings_in(mended) == []
    execute(mended)
