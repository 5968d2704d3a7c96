"""`fix` writes the program that was meant, or leaves the file alone."""

import random

import pytest
from support.corpus import PROGRAMS, numbered
from support.programs import plain, report_of
from support.results import differences


def some_of_each_kind(programs, count):
    """All of them, with `count` from each folder, always the same, outside the `exhaustive` mark."""
    sample = set()
    for folder in {each.path.parent for each in programs}:
        neighbours = [each for each in programs if each.path.parent == folder]
        sample.update(sorted(neighbours, key=lambda each: random.Random(each.name).random())[:count])
    return [each if each in sample else pytest.param(each, marks=pytest.mark.exhaustive) for each in programs]


@pytest.mark.parametrize("program", some_of_each_kind([each for each in PROGRAMS if each.is_mended_by_fix], 1))
def test_fix_writes_what_was_meant(program, project):
    project.write("program.py", program.source)
    done = project.fix("--write", "program.py")
    edited = project.read("program.py")
    print(numbered(edited), done.stderr, sep="\n")
    assert (done.returncode, bool(done.stdout)) == (0, True)
    assert f"edit[{program.kind}]" in done.stderr
    assert "torchsan" not in edited
    wrong = differences(plain(edited), plain(program.meant))
    assert not wrong, "\n".join([*wrong, "The program that was meant:", numbered(program.meant)])
    assert report_of("run", edited).findings == []
    if program.kind.startswith("retained-"):  # their edits may change what is printed, and must then say so
        assert ("of the output differs" in done.stderr) == (plain(edited).output != plain(program.source).output)


@pytest.mark.parametrize("program", some_of_each_kind([each for each in PROGRAMS if not each.is_mended_by_fix], 1))
def test_fix_leaves_it_alone(program, project):
    project.write("program.py", program.source)
    before = project.files()
    done = project.fix("--write", "program.py")
    print(numbered(program.source), done.stdout, done.stderr, sep="\n")
    assert project.files() == before
    assert "fault in torchsan" not in done.stderr
    if program.findings("run"):
        assert done.returncode == 1
        assert "not edited: " in done.stderr
    elif plain(program.source).error is None:
        assert done.returncode == 0 or "made no call into PyTorch" in done.stderr
