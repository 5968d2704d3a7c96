"""The IPython extension, in a real kernel and in a terminal."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from support.notebooks import TUTORIAL, execute, kinds_of, reports_of, text_of

LOSE = "t = torch.zeros(5, 6)\nt[[2, 4]].fill_(1);"
CELLS = {
    "load": "%load_ext torchsan\nimport sys\n'torch' in sys.modules",
    "import": "import torch\n" + LOSE,
    "save": "w = torch.zeros(3, requires_grad=True)\ny = w.exp()",
    "write": "# a comment\nnothing = None\ny[1:] += 1",
    "backward": "y.sum().backward()",
    "lose": LOSE,
    "clean": "t.sum()",
    "lose again": LOSE,
    "loop": "for row in range(3):\n    t[[row, 4]].fill_(1)  # <script>alert('$x$')</script>",
    "before any hook": "torch.index_select(t, 0, [1])",
    "pytorch's own": "torch.ones(2) + torch.ones(3)",
    "python's own": "1 +",
    "comment": "t[[2, 4]].fill_(1);  # torchsan: ignore[lost-write]",
    "settings": "t.clamp(0, 1)\nt.sum()",
    "copy": "rows = t[[2, 4]]\nrows += 1",
    "use of the copy": "rows.sum()",
    "protect": "%%protect\n\n%env A=1\ny = w.exp()\ny[1:] += 1\nt[[2, 4]].fill_(1)\ny.tolist()",
    "protected backward": "y.sum().backward()\nw.grad.tolist()",
    "protect fails": "%%protect\nz = 1\nz / 0",
    "protect misused": "%%protect y += 1\npass",
    "protect is over": "y = w.exp()\ny += 1\ny.sum().backward()",
    "flow": "%%flow\nnet = torch.nn.Linear(2, 1)\nfit = net(torch.ones(2)).sum()\nfit.backward()\n1 / 0",
    "time": "%%time\ntimed = 7\nt[[2, 4]].fill_(1)\ntimed",
    "time and protect": "%%time\n%%protect\ny = w.exp()\ny += 1\ny.sum().backward()\ntimed;",
    "await": "import asyncio\nawait asyncio.sleep(0)\nt[[2, 4]].fill_(1);",
    "displayed": "t[[2, 4]].fill_(1)",
    "displayed sum": "t[[2, 4]].fill_(1).sum()",
    "displayed result": "t.double().sqrt_()",
    "displayed fill": "t.double().fill_(1)",
    "hidden result": "t.double().sqrt_();  # a comment",
    "reload": "%reload_ext torchsan",
    "reloaded": LOSE,
    "unload": "%unload_ext torchsan",
    "unloaded": LOSE + "\ntorch.overrides.has_torch_function_unary(t), 'showtraceback' in vars(get_ipython())",
    "no magic": "%%protect\npass",
}
NUMBERS = {name: number for number, name in enumerate(CELLS, 1)}


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    (folder / "pyproject.toml").write_text('[tool.torchsan]\nignore = ["unused-result"]')
    notebook = execute(new_notebook(cells=list(map(new_code_cell, CELLS.values()))), folder, allow_errors=True)
    return dict(zip(CELLS, notebook.cells, strict=True))


def at(name, line):
    return f"Cell In[{NUMBERS[name]}]:{line}:"


def values_of(cell):
    return [output.data["text/plain"] for output in cell.outputs if output.output_type == "execute_result"]


def errors_of(cell):
    return [output.ename for output in cell.outputs if output.output_type == "error"]


def test_each_cell_shows_its_own_findings_and_errors(cells):
    losing = ["import", "lose", "lose again", "loop", "protect", "time", "await", "reloaded"]
    losing += ["displayed", "displayed fill", "hidden result"]
    assert {name: kinds_of(cell) for name, cell in cells.items() if kinds_of(cell)} == {
        **{name: ["lost-write"] for name in losing},
        "backward": ["saved-overwritten"],
        "protect is over": ["saved-overwritten"],
        "before any hook": ["index-type"],
    }
    assert {name: errors_of(cell) for name, cell in cells.items() if errors_of(cell)} == {
        "backward": ["RuntimeError"],
        "before any hook": ["TypeError"],
        "pytorch's own": ["RuntimeError"],
        "python's own": ["SyntaxError"],
        "protect fails": ["ZeroDivisionError"],
        "flow": ["ZeroDivisionError"],
        "protect is over": ["RuntimeError"],
    }
    assert not [name for name, cell in cells.items() if re.search("/torchsan/|fault in torchsan", text_of(cell))]


def test_loading_does_not_import_torch(cells):
    assert text_of(cells["load"]) == "False"


def test_a_report_spans_three_cells(cells):
    [report] = reports_of(cells["backward"])
    for form in report.values():
        assert re.findall(r"Cell In\[\d+\]:\d+:", form) == [at("write", 3), at("save", 2), at("backward", 1)]
        assert "y[1:] += 1" in form
    assert "modified by an inplace operation" in text_of(cells["backward"])


def test_a_cell_that_is_run_again_has_its_new_number(cells):
    for name in ("lose", "lose again", "reloaded"):
        assert at(name, 2) in text_of(cells[name])


def test_repeats_are_counted_and_source_stays_text(cells):
    [report] = reports_of(cells["loop"])
    assert "seen 3 times" in report["text/html"]
    assert "&lt;script&gt;" in report["text/html"]
    assert "<script>" not in report["text/html"]


def test_protect(cells):
    assert at("protect", 6) in text_of(cells["protect"])
    assert "6 | t[[2, 4]].fill_(1)" in text_of(cells["protect"])
    assert values_of(cells["protect"]) == ["[1.0, 2.0, 2.0]"]
    assert text_of(cells["protected backward"]) == "[1.0, 1.0, 1.0]"
    assert f"Cell In[{NUMBERS['protect fails']}], line 3" in text_of(cells["protect fails"])
    assert "takes no arguments" in text_of(cells["protect misused"])


def test_a_timed_cell_is_watched_like_any_other(cells):
    assert at("time", 3) in text_of(cells["time"])
    assert "Wall time" in text_of(cells["time"])
    assert (values_of(cells["time"]), values_of(cells["time and protect"])) == (["7"], [])


def test_unloading_leaves_nothing(cells):
    assert text_of(cells["unloaded"]) == "(False, False)"
    assert "not found" in text_of(cells["no magic"])


def ipython(folder, *lines):
    command = [sys.executable, "-m", "IPython", "--simple-prompt", f"--ipython-dir={folder}", "--no-banner"]
    return subprocess.run(command, cwd=folder, input="\n".join(lines), capture_output=True, text=True, timeout=240)


def test_a_terminal_gets_text(tmp_path):
    lines = ["import torch", "%load_ext torchsan", "t = torch.zeros(5, 6)", "for _ in 'ab': t[[2, 4]].fill_(1)", "", ""]
    shown = ipython(tmp_path, *lines).stderr
    assert shown.count("warning[lost-write]") == 1
    assert "1 | for _ in 'ab': t[[2, 4]].fill_(1)" in shown
    assert "lost-write at Cell In[4]:1:16 was seen 2 times" in shown


def test_bad_settings_are_refused_in_one_line(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.torchsan]\nignore = ["lost-wrote"]')
    done = ipython(tmp_path, "%load_ext torchsan", "")
    assert "did you mean 'lost-write'?" in done.stderr
    assert "Traceback" not in done.stdout + done.stderr


def test_the_tutorial_runs_and_shows_what_it_has_stored(tmp_path):
    stored = nbformat.read(TUTORIAL, as_version=4)
    fresh = execute(nbformat.read(TUTORIAL, as_version=4), tmp_path)

    def story(notebook):
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        return [(kinds_of(cell), errors_of(cell), bool(cell.outputs)) for cell in code]

    assert story(fresh) == story(stored)
    kinds = [kind for found, *_ in story(fresh) for kind in found]
    assert kinds == [
        "saved-overwritten",
        "nonleaf-deepcopy",
        "shape-as-data",
        "detached-copy",
        "index-type",
        "lost-write",
    ]
    assert not re.findall(r"site-packages|ipykernel_\d|(?<![<\w])/\w+/\w+/", json.dumps(stored))


def test_a_hint_is_shown_when_its_cell_has_ended(tmp_path):
    install = f"import sys, torch; sys.path.append({str(Path(__file__).parents[1])!r}); from support import hinting"
    cell = "flipped = [torch.ones(2).flip(0) for _ in 'ab']; print('cell ends', file=sys.stderr)"
    shown = ipython(tmp_path, install, "hinting.install()", "%load_ext torchsan", cell, "1", "").stderr
    assert shown.count("hint[") == 1 and "(seen 2 times)" in shown
    assert "cell ends\nhint[lost-write]: this flips" in shown


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_shows_its_hint(tmp_path):
    install = f"import sys, torch; sys.path.append({str(Path(__file__).parents[1])!r}); from support import hinting"
    options = "num_workers=1, multiprocessing_context='fork', collate_fn=lambda _: torch.ones(2).flip(0)"
    cell = f"batches = list(torch.utils.data.DataLoader(range(3), {options}))"
    shown = ipython(tmp_path, install, "hinting.install()", "%load_ext torchsan", cell, "1", "").stderr
    assert shown.count("hint[lost-write]: this flips") == 1


def test_flow_shows_its_cell_as_a_table_and_a_diagram_though_the_cell_fails(cells):
    (shown,) = (output.data for output in cells["flow"].outputs if output.output_type == "display_data")
    assert f"fit = net(torch.ones(2)).sum() (Cell In[{NUMBERS['flow']}]:3)" in shown["text/plain"]
    assert "<svg" in shown["text/html"] and "never stepped" in shown["text/html"]
