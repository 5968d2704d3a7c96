"""What `fix` does differently on Windows and macOS, with the parts of those systems that it meets imitated."""

import contextlib
import ntpath
import os
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import pytest

from torchsan.fix.contain import base, copies
from torchsan.fix.contain.folders import Folders
from torchsan.fix.contain.scratch import Scratch


def python(folder, program, **variables):
    command, environment = [sys.executable, "-c", program], os.environ | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", [r"C:\runs\log.txt", r"\\server\share\log.txt", r"\\?\C:\100%41", r"\\a%5C\b\c"])
def test_a_path_in_the_copy_gives_its_drive_back(monkeypatch, name):
    monkeypatch.setattr(base, "os", SimpleNamespace(path=ntpath, sep="\\"))
    paths = base.PathMap(r"C:\scratch\tree")
    inside = paths.in_trial(name)
    assert inside.startswith("C:\\scratch\\tree\\")
    assert not set(inside[2:]) & set(":?")
    assert paths.real(f'File "{inside}", from {inside}') == f'File "{name}", from {name}'


def test_the_profile_for_macos_allows_writes_only_to_scratch_caches_and_devices(tmp_path):
    def subfolder(name):
        return f'/scratch "1"\\/{name}'

    scratch, folders = SimpleNamespace(subfolder=subfolder), Folders("/project", ["/project"], ["/home/.triton"])
    program, flag, profile, *command = copies.SandboxCopy(scratch, folders).command(["python", "train.py"])
    assert (program, flag, command) == ("/usr/bin/sandbox-exec", "-p", ["python", "train.py"])
    *denying, allowing = profile.splitlines()
    assert denying == ["(version 1)", "(allow default)", "(deny file-write*)"]
    string = r'"((?:[^"\\]|\\.)*)"'
    assert re.fullmatch(rf"\(allow file-write\*( \((subpath |regex #){string}\))+\)", allowing)
    allowed = {re.sub(r"\\(.)", r"\1", each) for each in re.findall(f"subpath {string}", allowing)}
    assert allowed == {"/dev", "/home/.triton", *map(subfolder, ("tree", "tmp", "exchange"))}
    [pattern] = re.findall(f"regex #{string}", allowing)
    assert re.match(pattern, "/private/var/folders/ab/cd/C/com.apple.metal/shaders")
    assert not re.match(pattern, "/private/var/folders/ab/cd/T/project/model.pt")


def test_on_macos_a_socket_fits_into_the_temporary_folder_of_a_run(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/var/folders/zz/zyxvpxvq6csfxvn_n0000000000000/T")
    with contextlib.closing(Scratch()) as scratch:
        folder = copies.SandboxCopy(scratch, Folders("/project", ["/project"], []))._temporary
    assert len(f"{folder}/torch-shm-dir-XXXXXX/manager.sock") < 104


RUNNER_AS_ON_WINDOWS = """
import contextlib, os, sys, tempfile, types
from torchsan.fix import trial_runner
from torchsan.fix.contain import processes
from torchsan.fix.draft import Draft
from torchsan.runner import Target

trial_runner.sys = processes.sys = types.SimpleNamespace(platform="win32", executable=sys.executable, path=sys.path)
os.environ["TORCHSAN_CONTAINMENT"] = "copy"
del os.fork, os.killpg, os.setsid
def outputs(count):
    with contextlib.closing(trial_runner.TrialRunner(Target("train.py"), None, lambda _: None)) as runs:
        return ascii([runs.run(Draft(), "a test", repeat=number).output for number in range(count)])
"""


def test_a_run_in_a_new_process_prints_any_character_whatever_the_locale(tmp_path):
    (tmp_path / "train.py").write_text(r"print('\u2713 done')")
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert python(tmp_path, RUNNER_AS_ON_WINDOWS + "print(outputs(1))", **ascii_only) == "[['\\u2713 done']]\n"


def test_each_new_process_starts_from_the_same_files_and_input(tmp_path):
    (tmp_path / "train.py").write_text("import os\nprint(os.path.exists('log'), input())\nopen('log', 'w')")
    (tmp_path / "input").write_text("first\nsecond\n")
    program = "os.dup2(os.open('input', os.O_RDONLY), 0)\nprint(outputs(2))"
    assert python(tmp_path, RUNNER_AS_ON_WINDOWS + program) == "[['False first'], ['False first']]\n"
    assert sorted(os.listdir(tmp_path)) == ["input", "train.py"]
