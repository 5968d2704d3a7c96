"""What `fix` does differently on Windows and macOS, with the parts of those systems that it meets imitated."""

import fcntl
import ntpath
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from torchsan.fix.trial import mirror


def python(folder, program, **variables):
    command, environment = [sys.executable, "-c", program], os.environ | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_folder_of_a_descriptor_is_found_on_macos(tmp_path, monkeypatch):
    def get_path(descriptor, request, buffer):
        assert (descriptor, request, len(buffer)) == (999, 50, 1024)
        return bytes(tmp_path / "runs").ljust(len(buffer), b"\0")

    files = mirror.Mirror(str(tmp_path / "scratch"), [])
    monkeypatch.setattr(mirror, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(fcntl, "F_GETPATH", 50, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", get_path)
    assert files.named("log.txt", 999) == str(tmp_path / "runs" / "log.txt")


@pytest.fixture
def windows_mirror(monkeypatch):
    windows = SimpleNamespace(path=ntpath, sep="\\", devnull="nul", fsdecode=os.fsdecode, PathLike=os.PathLike)
    windows.makedirs = lambda *_, **__: None
    monkeypatch.setattr(mirror, "os", windows)
    return mirror.Mirror(r"C:\scratch", [])


@pytest.mark.parametrize("name", [r"C:\runs\log.txt", "D:\\", r"\\server\share\log.txt", r"\\?\C:\100%41"])
def test_a_mirrored_path_gives_its_drive_back(windows_mirror, name):
    inside = windows_mirror.inside(name)
    assert inside.startswith("C:\\scratch\\mirror\\")
    assert not set(inside[2:]) & set(":?")
    assert windows_mirror.outside(inside) == name


def test_the_null_device_of_windows_is_left_alone(windows_mirror):
    assert windows_mirror.prepared("nul") == "nul"


def test_file_functions_that_only_other_systems_have_are_contained(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "old.txt").write_text("old")
    program = """if True:
        import os, posix, sys, types
        from torchsan.fix.trial.containment import contain
        from torchsan.fix.trial.record import Job

        # Each reaches the disk without the functions that `contain` replaces.
        os.path.isdir = lambda path: posix.access(path + "/", os.F_OK)
        os.chflags = lambda path, flags: posix.stat(path)
        winapi = sys.modules["_winapi"] = types.ModuleType("_winapi")
        winapi.CopyFile2 = lambda old, new, flags: os.spawnlp(os.P_WAIT, "cp", "cp", old, new)

        scratch = os.path.abspath("../scratch")
        contain(Job(None, os.getcwd(), scratch, scratch, {}))
        os.mkdir("out")
        with open("out/new.txt", "w") as file:
            file.write("new")
        os.chflags("out/new.txt", 0)
        winapi.CopyFile2("out/new.txt", "old.txt", 0)
        print(os.path.isdir("out"), open("old.txt").read())
    """
    assert python(project, program) == "True new\n"
    assert {path.name: path.read_text() for path in project.iterdir()} == {"old.txt": "old"}


LAB_AS_ON_WINDOWS = """
import contextlib, os, sys, tempfile, types
from torchsan.fix import lab
from torchsan.fix.draft import Draft
from torchsan.runner import Target

lab.sys = types.SimpleNamespace(platform="win32", executable=sys.executable)
del os.fork, os.killpg, os.setsid
def outputs(count):
    with contextlib.closing(lab.Lab(Target("train.py"), None, lambda _: None)) as runs:
        return ascii([runs.run(Draft(), "a test", again=bool(number)).output for number in range(count)])
"""


def test_a_run_in_a_new_process_prints_any_character_whatever_the_locale(tmp_path):
    (tmp_path / "train.py").write_text(r"print('\u2713 done')")
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert python(tmp_path, LAB_AS_ON_WINDOWS + "print(outputs(1))", **ascii_only) == "[['\\u2713 done']]\n"


def test_files_that_cannot_be_removed_do_not_stop_the_next_run(tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, tempfile\nprint(os.path.exists('log'))\nopen('log', 'w')\ntempfile.mkstemp()"
    )
    program = """if True:
        def refuse(*_, **__):
            raise PermissionError
        tempfile.gettempdir()  # which removes a file to try the folder
        os.unlink = refuse
        print(outputs(2))
    """
    assert python(tmp_path, LAB_AS_ON_WINDOWS + program, TMPDIR=str(tmp_path)) == "[['False'], ['False']]\n"
