import json
import subprocess
import sys
from pathlib import Path

import pytest

from torchsan.findings.kind import Kind
from torchsan.findings.settings import Settings
from torchsan.lint import analysis, command
from torchsan.lint.command import check
from torchsan.lint.rule import Rule

BUG = "import torch\nt = torch.zeros(5)\nt[[2, 4]].zero_()\n"


def plant(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def reported(folder, *paths, **settings):
    report = check([str(folder / path) for path in paths or ["."]], Settings(root=str(folder), **settings))
    assert report.faults == []
    return [Path(finding.location.path).relative_to(folder).as_posix() for finding in report.findings]


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": kind, "source": source} for kind, source in cells]})


def test_folders_are_walked_as_git_would(tmp_path):
    names = [
        "a.py",
        "gen_x.py",
        "build/b.py",
        "src/c d.py",
        "src/gen_y.py",
        "src/gen_kept.py",
        "src/local.py",
        "local.py",
    ]
    plant(tmp_path, dict.fromkeys(names, BUG))
    plant(tmp_path, {".gitignore": "build/\r\ngen_*\r\n\\\n", "src/.gitignore": "!gen_kept.py\n/local.py\n"})
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    listed = subprocess.check_output(["git", "ls-files", "-zo", "--exclude-standard", "*.py"], cwd=tmp_path, text=True)
    assert (
        reported(tmp_path) == sorted(listed.split("\0")[:-1]) == ["a.py", "local.py", "src/c d.py", "src/gen_kept.py"]
    )
    assert reported(tmp_path, "src") == ["src/c d.py", "src/gen_kept.py"]
    assert reported(tmp_path, "build", "gen_x.py", "gen_x.py") == ["build/b.py", "gen_x.py"]  # asked for by name


def test_environments_and_exclusions_are_skipped(tmp_path):
    plant(tmp_path, {"env/pyvenv.cfg": "", "env/lib/a.py": BUG, "old/b.py": BUG, "c.py": BUG, "d.txt": BUG})
    (tmp_path / "loop").symlink_to(tmp_path)
    assert reported(tmp_path, exclude=("old/",)) == ["c.py"]
    assert reported(tmp_path, "old/b.py", exclude=("old/",)) == []


def test_settings_and_comments_silence(tmp_path):
    plant(tmp_path, {"a.py": BUG, "b.py": BUG.replace("zero_()", "zero_()  # torchsan: ignore[lost-write]")})
    assert reported(tmp_path) == ["a.py"]
    assert reported(tmp_path, ignore=frozenset({"lost-write"})) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_columns_count_characters(tmp_path, encoding):
    header = "# coding: latin-1" if encoding == "latin-1" else "#"
    text = f"{header}\r\nimport torch\r\nif True:\r\n\tété = torch.zeros(5); été[[2]].zero_()\r\n"
    plant(tmp_path, {"a.py": text.encode(encoding)})
    (finding,) = check([str(tmp_path)], Settings()).findings
    assert (finding.location.line, finding.location.column, finding.location.end_column) == (4, 24, 40)
    assert "`été[[2]] = 0`" in finding.help[0]


@pytest.mark.parametrize(
    ("last_line", "is_lost"),
    [
        ("t.double().sqrt_()", False),
        ("t.double().sqrt_();", True),
        ("t.double().fill_(1)", True),
        ("torch.nn.init.xavier_uniform_(t.double())", True),
        ("t[[0, 1]].sqrt_()", True),
        ("t.double().fill_diagonal_(0)", True),
        ("t.double()[0].sqrt_()", True),
        ("t.t().reshape(-1).sqrt_()", True),
        ("torch.add(t, 1, out=t.double())", True),
    ],
)
def test_a_copy_may_be_computed_on_for_display(tmp_path, last_line, is_lost):
    plant(tmp_path, {"a.ipynb": notebook(("code", "import torch\nt = torch.ones(2, 2)"), ("code", last_line))})
    assert [each.kind for each in check([str(tmp_path)], Settings()).findings] == ["lost-write"] * is_lost


def test_a_notebook_is_one_program(tmp_path):
    cells = notebook(
        ("code", "%matplotlib inline\nimport torch\n!ls\ny = torch.ones(2, requires_grad=True).exp()"),
        ("markdown", "y += 1"),
        ("code", "y.clamp(0, 1)"),  # shown, so not dropped
        ("code", "def broken(:"),
        ("code", "%%time\ny += 1\ny.sum().backward()"),
    )
    plant(tmp_path, {"a.ipynb": cells})
    report = check([str(tmp_path)], Settings())
    (finding,) = report.findings
    assert (finding.kind, finding.location.cell, finding.location.line) == ("saved-overwritten", 5, 2)
    assert [(other.role, other.location.cell, other.location.line) for other in finding.related] == [
        ("saved", 1, 4),
        ("needed", 5, 3),
    ]
    assert len(report.problems) == 1
    assert "cell 4" in report.problems[0]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("def f(:\n", "syntax error"),
        (b"\x00\x01", "binary"),
        ("import torch\nx = " + "(" * 300 + ")" * 300, "nested"),
        ("import torch\nx = 1" + " + x" * 2000, "nested too deeply"),
    ],
    ids=["syntax", "binary", "brackets", "chain"],
)
def test_a_bad_file_gets_one_line(tmp_path, content, words):
    plant(tmp_path, {"bad.py": content, "good.py": BUG})
    report = check([str(tmp_path), str(tmp_path / "missing.py")], Settings())
    assert len(report.findings) == 1
    bad, missing = report.problems
    assert "bad.py" in bad and words in bad and "\n" not in bad
    assert "missing.py" in missing


@pytest.mark.parametrize(
    "code",
    [
        "a = []\na.append(a)\nb = a if torch.x else [a]\nprint(copy.deepcopy(b))",
        "def f(x):\n    return g(x) + g(x)\ndef g(x):\n    return f(x) + f(x)\nf(1)",
        "def f0(x): return x\n" + "".join(f"def f{n + 1}(x):\n" + f"    f{n}(x)\n" * 30 for n in range(8)) + "f8(1)",
        "net = torch.nn.Sequential()\nnet.append(net)\nnet(torch.ones(1))\nlist(net.parameters())",
        "x = torch.ones(1).expand()[()].permute().chunk(0); torch.Tensor(*x, **x); torch.max(); torch.nonzero()",
    ],
    ids=["cycle", "recursion", "fan-out", "own-child", "wrong-calls"],
)
def test_odd_programs_end_without_a_fault(tmp_path, code):
    plant(tmp_path, {"a.py": f"import copy, torch\n{code}\n{BUG}"})
    assert reported(tmp_path) == ["a.py"]


def test_a_fault_of_ours_spares_the_other_files(tmp_path, monkeypatch):
    analyse = command.analyse
    monkeypatch.setattr(
        command, "analyse", lambda cells, project: 1 / 0 if cells[0][0].path.endswith("a.py") else analyse(cells)
    )
    plant(tmp_path, {"a.py": BUG, "b.py": BUG})
    report = check([str(tmp_path)], Settings())
    assert len(report.findings) == len(report.faults) == 1
    assert "a.py was not checked: ZeroDivisionError" in report.faults[0]


def test_a_new_rule_brings_its_own_triggers(tmp_path, monkeypatch):
    class AnyStep(Rule):
        kind = Kind("any-step", "warning", "a step", "steps", "the step", "this steps")

        def after_step(self, optimizer, point):
            self.found(point, facts={"fused": optimizer.fused})

    monkeypatch.setattr(analysis, "RULES", [*analysis.RULES, AnyStep])
    plant(tmp_path, {"a.py": "import torch\ndef train(weights):\n    torch.optim.SGD(weights).step()\n"})
    assert reported(tmp_path) == []
    AnyStep.triggers = (".step(",)
    (finding,) = check([str(tmp_path)], Settings()).findings
    assert (finding.kind, finding.location.line, finding.facts) == ("any-step", 3, {"fused": False})


def test_the_order_of_the_rules_does_not_matter(tmp_path, monkeypatch):
    plant(tmp_path, {"a.py": f"{BUG}torch.ones(1, requires_grad=True).expand(3).add_(1)\n"})
    forwards = check([str(tmp_path)], Settings()).findings
    assert [finding.kind for finding in forwards] == ["lost-write", "leaf-write", "overlapping-write"]
    monkeypatch.setattr(analysis, "RULES", analysis.RULES[::-1])
    assert check([str(tmp_path)], Settings()).findings == forwards


def test_many_files_come_in_order_and_torch_stays_out(tmp_path):
    names = [f"m{number:03}.py" for number in range(100)]
    plant(tmp_path, dict.fromkeys(names, BUG))
    command = [sys.executable, "-X", "importtime", "-m", "torchsan", "check", "--format", "json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert [finding["location"]["path"] for finding in json.loads(done.stdout)["findings"]] == names
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "torchsan.lint.analysis" in imported
    assert not imported & {"torch", "numpy"}


@pytest.mark.parametrize(
    "package",
    ["torch.nn", "torch.optim", *(pytest.param(name, marks=pytest.mark.exhaustive) for name in ("torch", "lightning"))],
)
def test_quiet_on_real_code(package):
    report = check(list(pytest.importorskip(package).__path__), Settings())
    assert (report.findings, report.faults) == ([], [])


def test_the_manual_shows_the_real_report_and_the_real_hook():
    import yaml

    root = Path(__file__).parents[2]
    page = (root / "docs/check.md").read_text()
    (hook,) = yaml.safe_load((root / ".pre-commit-hooks.yaml").read_text())
    (shown,) = yaml.safe_load(page.split("```yaml")[1].split("```")[0])["repos"][0]["hooks"]
    assert shown.items() <= hook.items()
    command = [sys.executable, "-m", *hook["entry"].split(), "examples/lost_write.py"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 1
    assert f"$ torchsan check examples/lost_write.py\n{(done.stdout + done.stderr).strip()}\n```" in page
