"""Imports, callers, conditions and contexts: what `check` concludes from the code around a line."""

from pathlib import Path

import pytest
from support.lint import execute, findings_in

from torchsan.findings.settings import Settings
from torchsan.lint.command import check

CLEAR = "def clear(rows):\n    rows += 1\n"
MAIN = "import torch\n{}\ny = torch.ones(2, requires_grad=True).exp()\n{}(y)\ny.sum().backward()\n"
STEP = "import torch\ndef step(model):\n    for p in model.parameters():\n        p.sub_(p.grad)\n"


def verdicts(folder, files, *paths, **settings):
    for name, text in {"pyproject.toml": "", **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    report = check([str(folder / path) for path in paths or ["."]], Settings(root=str(folder), **settings))
    assert report.faults == []
    assert all(each.count == 1 for each in report.findings_and_hints)
    return [
        (Path(each.location.path).name, each.location.line, "hint" if each.is_hint else each.kind)
        for each in report.findings_and_hints
    ]


@pytest.mark.parametrize(
    ("files", "statement", "callee"),
    [
        ({"app/ops.py": CLEAR}, "from ops import clear as wipe", "wipe"),
        ({"app/ops.py": CLEAR}, "from ops import *", "clear"),
        ({"app/ops.py": CLEAR, "app/__init__.py": ""}, "from . import ops", "ops.clear"),
        ({"lib/ops.py": CLEAR}, "import lib.ops", "lib.ops.clear"),
        ({"src/lib/ops.py": CLEAR, "src/lib/__init__.py": "from .ops import clear"}, "import lib", "lib.clear"),
        (
            {"lib/ops.py": f"from lib import *\n{CLEAR}", "lib/__init__.py": "from .ops import *"},
            "import lib",
            "lib.clear",
        ),
    ],
    ids=["own-folder", "star", "relative", "dotted", "src-and-init", "circle"],
)
def test_imports_are_followed(tmp_path, files, statement, callee):
    files = {**files, "app/main.py": MAIN.format(statement, callee)}
    ((name, _, kind),) = verdicts(tmp_path, files, "app/main.py")
    assert (name, kind) == ("ops.py", "saved-overwritten")


@pytest.mark.parametrize(
    "ops",
    [
        f"{CLEAR}clear = print\n",
        "from ops import clear\n",
        "def broken(:\n",
        CLEAR.replace("1", "1  # torchsan: ignore"),
    ],
    ids=["rebound", "circle", "syntax-error", "ignored"],
)
def test_imports_that_give_no_finding(tmp_path, ops):
    assert verdicts(tmp_path, {"ops.py": ops, "main.py": MAIN.format("from ops import clear", "clear")}) == []


def test_an_imported_class_is_no_tensor(tmp_path):
    main = "import torch\nfrom ops import Batch\ndef f(x):\n    y = Batch(x)\n    y.unsqueeze(0)\n    return y\n"
    assert verdicts(tmp_path, {"ops.py": "class Batch: ...", "main.py": main}) == []


def test_imports_of_unreadable_files_and_through_looping_links(tmp_path):
    (tmp_path / "bad.py").write_bytes(b"\xff = 1\n")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/again").symlink_to(".")
    main = MAIN.format("from bad import *\nfrom lib import clear", "clear")
    assert verdicts(tmp_path, {"lib/__init__.py": "from .again import *", "main.py": main}, "main.py") == []


def test_a_finding_in_another_file_comes_once_unless_it_is_excluded(tmp_path):
    main = MAIN.format("from ops import clear", "clear")
    files = {"ops.py": CLEAR, "a.py": main, "z.py": main}
    assert verdicts(tmp_path, files) == [("ops.py", 2, "saved-overwritten")]
    assert verdicts(tmp_path, files, exclude=("ops.py",)) == []


@pytest.mark.parametrize(
    ("caller", "expected"),
    [
        ("", "leaf-write"),
        ("def fit(m, y):\n    y.backward()\n    step(m)", "leaf-write"),
        ("def fit(m):\n    with torch.no_grad():\n        step(m)", None),
        ("def one(m):\n    step(m)\n@torch.no_grad()\ndef two(m):\n    one(m)", None),
        ("class Op(torch.autograd.Function):\n    @staticmethod\n    def forward(ctx, m):\n        step(m)", None),
        ("def fit(m):\n    run_later(step)", None),
        ("def fit(m):\n    step(m)\n    with torch.no_grad():\n        step(m)", "hint"),
    ],
)
def test_the_callers_say_whether_autograd_is_on(tmp_path, caller, expected):
    files = {"sgd.py": STEP, "main.py": f"import torch\nfrom sgd import step\n{caller}\n"}
    assert verdicts(tmp_path, files, "sgd.py") == ([("sgd.py", 4, expected)] if expected else [])


TRAIN = """\
def train(flag, mode):
    net, extra = nn.Linear(2, 2), None
    for i in range(3):
        if {}:
            extra = net(torch.ones(2))
        loss = net(torch.ones(2)).sum()
        if extra is not None:
            loss = loss + extra.sum()
        loss.backward()
"""


@pytest.mark.parametrize("test", ["flag", "not flag", "mode == 'a' and flag", "mode.startswith('a')"])
def test_an_invariant_condition_takes_one_side_in_every_turn(test):
    execute(TRAIN.format(test) + "train(True, 'a'), train(False, 'b')")
    assert findings_in(TRAIN.format(test)) == []


def test_a_condition_that_changes_may_take_either_side():
    with pytest.raises(RuntimeError):
        execute(TRAIN.format("i == 0") + "train(True, 'a')")
    assert [finding.kind for finding in findings_in(TRAIN.format("i == 0"))] == ["stale-graph"]


@pytest.mark.parametrize(("second", "count"), [("a", 1), ("not a", 0), ("b", 0)])
def test_two_ifs_on_one_condition_go_together(second, count):
    code = "def f(a, b):\n    x = torch.ones(2, requires_grad=True) + 0\n    y = 0\n    if a:\n        y = x.sin()\n"
    code += f"    if {second}:\n        x += 1\n    if a:\n        y.sum().backward()\n"
    assert len(findings_in(code)) == count


def test_a_context_from_another_library_gives_a_hint():
    code = "import other\nw = torch.ones(2, requires_grad=True)\nwith other.scope():\n    w += 1\n"
    assert [finding.is_hint for finding in findings_in(code)] == [True]


def test_comments_and_strings_decide_nothing():
    code = "w = torch.ones(2, requires_grad=True)\nw.float().cpu().add_(1)\n"
    (finding,) = findings_in(code + "print('.cuda() .half()')  # device=cuda, double")
    assert finding.kind == "leaf-write"
