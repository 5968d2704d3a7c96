"""Hints under `torchsan run` and `torchsan fix`: from any process to the summary and the exit status."""

import json
import sys
from pathlib import Path

import pytest
from support.launching import FIND, lines, run

HINT = "hint[lost-write]: made up"
WITH_FLIPS = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from support import hinting
from torchsan.cli import main
hinting.install()
sys.exit(main())
"""
FLIP = "import torch\nfor _ in range(2):\n    print(torch.ones(2).flip(0).tolist())\n"


@pytest.mark.parametrize(
    ("flags", "setting", "status"), [([], "false", 0), (["--strict"], "false", 1), ([], "true", 1)]
)
def test_hints_of_children_are_shown_once_at_the_end(folder, flags, setting, status):
    folder.write("pyproject.toml", f"[tool.torchsan]\nstrict = {setting}")
    folder.write("child.py", FIND, "find(1, is_hint=True); print('child ends', file=sys.stderr)")
    done, report = run(folder, *flags, "--", "sh", "-c", "python child.py && python child.py")
    assert (done.returncode, lines(report), lines(report, "hints")) == (status, {}, {1: 2})
    assert done.stderr.count(HINT) == 1 and done.stderr.index(HINT) > done.stderr.rindex("child ends")
    assert "torchsan: no findings, 1 hint" in done.stderr


def test_a_finding_supersedes_the_hint_of_another_process_and_a_killed_one_loses_none(folder):
    folder.write("a.py", FIND, "find(1, is_hint=True); find(2, is_hint=True); os.kill(os.getpid(), 9)")
    folder.write("b.py", FIND, "find(1)")
    done, report = run(folder, "--", "sh", "-c", "python a.py; python b.py")
    assert (lines(report), lines(report, "hints")) == ({1: 1}, {2: 1})
    assert "torchsan: 1 finding, 1 hint" in done.stderr


@pytest.mark.parametrize(("flags", "status", "output"), [([], 0, "went on\n"), (["--strict"], 1, "")])
def test_fail_fast_stops_at_a_hint_only_under_strict(folder, flags, status, output):
    folder.write("child.py", FIND, "find(1, is_hint=True); print('went on')")
    done, _ = run(folder, "--fail-fast", "--steps=9", *flags, "--", "python", "child.py")
    assert (done.returncode, done.stdout, done.stderr.count(HINT)) == (status, output, 1)
    assert ("by --fail-fast" in done.stderr) == bool(status)


def test_the_last_rank_shows_the_hints_of_all(folder):
    folder.write("child.py", FIND, "find(1, is_hint=True)")
    results = []
    for rank in "01":
        error_file = folder.path / "attempt" / rank / "error.json"
        error_file.parent.mkdir(parents=True)
        variables = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
        variables["TORCHELASTIC_ERROR_FILE"] = str(error_file)
        done, report = run(folder, "--strict", "--", "python", "child.py", env=variables)
        results.append((done.returncode, done.stderr.count(HINT)))
    assert results == [(0, 0), (1, 1)]
    assert [hint["ranks"] for hint in report["hints"]] == [[0, 1]]


def test_a_hint_comes_from_a_notebooks_kernel(folder):
    cells = [{"cell_type": "code", "source": FIND + "find(1, is_hint=True)"}]
    folder.write("n.ipynb", json.dumps({"nbformat": 4, "cells": cells}))
    done, report = run(folder, "n.ipynb")
    assert (done.returncode, lines(report, "hints"), done.stderr.count(HINT)) == (0, {1: 1}, 1)


@pytest.mark.exhaustive
def test_a_hint_of_the_main_process_stops_it_under_strict(folder):
    folder.write("main.py", FLIP)
    done = folder.python("-c", WITH_FLIPS, "run", "--strict", "--fail-fast", "main.py")
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert "hint[lost-write]: this flips\n --> main.py:3:11" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only a forked run of `fix` inherits the test's check")
@pytest.mark.exhaustive
def test_fix_edits_a_finding_and_passes_over_a_hint(folder):
    folder.write("pyproject.toml", "[tool.torchsan]\nstrict = true")
    folder.write("main.py", FLIP, "t = torch.zeros(3)\nt[[0, 1]].fill_(1)\nprint(t.flip(0))\n")
    done = folder.python("-c", WITH_FLIPS, "fix", "--write", "main.py")
    assert done.returncode == 0 and "flips" not in done.stdout + done.stderr, done.stdout + done.stderr
    assert (folder.path / "main.py").read_text().startswith(FLIP + "t = torch.zeros(3)\nt[[0, 1]] = 1\n")
