"""The parts of the ecosystem check that need no download."""

from dataclasses import asdict, replace
from pathlib import Path

import pytest

from ecosystem.libraries import Library, load_libraries
from ecosystem.reviewed import Entry, differences, load_entries, save_entries
from ecosystem.runs import Job, Run, run_check, run_tests
from ecosystem.sampling import sample

ROOT = Path(__file__).parents[1]
SEEN = Entry("lib-1.0", "tests", "lib/a.py", 0, 3, "lost-write", hint=False, test="test_a.py::test_a")
HARMLESS = replace(SEEN, verdict="harmless", why="It is meant.")


@pytest.mark.parametrize(
    ("reviewed", "seen", "reasons"),
    [
        ([HARMLESS], [SEEN], []),
        ([replace(HARMLESS, verdict="true")], [replace(SEEN, test="test_b.py::test_b")], []),
        ([], [SEEN], ["new"]),
        ([HARMLESS], [], ["lost"]),
        ([replace(HARMLESS, verdict="false")], [SEEN], ["false"]),
        ([SEEN], [SEEN], ["unreviewed"]),
        ([HARMLESS], [replace(SEEN, line=4)], ["new", "lost"]),
        ([replace(HARMLESS, hint=True)], [SEEN], ["new", "lost"]),
    ],
)
def test_differences(reviewed, seen, reasons):
    assert [reason for reason, _ in differences(reviewed, seen)] == reasons


@pytest.mark.parametrize("changes", [{"verdict": "fine"}, {"why": ""}])
def test_a_verdict_is_a_known_one_with_a_reason(changes):
    with pytest.raises(ValueError, match=r"lib/a\.py:3"):
        replace(HARMLESS, **changes)


def test_the_list_is_read_as_it_was_written(tmp_path):
    entries = [SEEN, replace(HARMLESS, cell=2, hint=True, test='test_a["é\\n"]')]
    save_entries(tmp_path / "list.toml", entries)
    assert list(map(asdict, load_entries(tmp_path / "list.toml"))) == list(map(asdict, entries))


def test_the_committed_list_is_about_the_pinned_releases():
    releases = {library.release for library in load_libraries()}
    assert {entry.release for entry in load_entries(ROOT / "ecosystem" / "reviewed.toml")} <= releases


def test_a_sample_is_repeatable_and_spread_over_the_files():
    tests = [f"{file}.py::test[{index}]" for file, size in [("a", 2000), ("b", 1), ("c", 9)] for index in range(size)]
    small, large = sample(tests, 3, seed=0), sample(tests, 50, seed=0)
    assert {test[0] for test in small} == set("abc")
    assert len(large) == 50
    assert small < large == sample(reversed(tests), 50, seed=0) != sample(tests, 50, seed=1)


def test_a_fault_is_shown_once_for_each_line_that_raises(tmp_path):
    run = Run(Library("lib", "1.0", sha256=""), "tests", tmp_path)
    run.add_faults(f'  File "a.py", line {line}, in f\nKeyError: {key}' for line, key in [(1, 1), (1, 2), (2, 3)])
    assert [error[-1] for error in run.errors] == ["1", "3"]


SUITE = """\
import sys
import torch

def test_with_a_finding():
    x = torch.zeros(3)
    x[[0, 2]].copy_(torch.ones(2))
    print(x)

def test_that_watching_breaks(request):
    assert not request.config.getoption("torchsan")

def test_that_always_fails():
    assert False

def test_that_never_ends():
    while sys:
        torch.ones(3)
"""


@pytest.mark.exhaustive
def test_a_library_in_the_cache_is_checked_and_tested(tmp_path):
    library = Library("lib", "1.0", sha256="", pytest=["test_lib.py"])
    source = tmp_path / library.release / "source"
    source.mkdir(parents=True)
    (source / "test_lib.py").write_text(SUITE)

    assert list(map(str, run_check(library, tmp_path).seen)) == ["lib-1.0 check: finding lost-write at test_lib.py:6"]
    run = run_tests(library, tmp_path, Job(size=4, seed=0, named=[], seconds=1))
    assert [(entry.line, entry.test) for entry in run.seen] == [(6, "test_lib.py::test_with_a_finding")]
    assert run.outcomes == {"passed": 1, "failed": 2, "stopped": 1}
    assert run.errors == ["passes plainly and fails when watched: test_lib.py::test_that_watching_breaks"]
