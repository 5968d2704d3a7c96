"""`torchsan run -- COMMAND` stands between a command and its caller without being felt."""

import os
import pty
import signal
import subprocess
import sys

import pytest
from support.launching import FIND, finish, lines, run, start, wait_for, working_in


def test_streams_and_status_are_the_commands_and_a_command_without_python_is_no_clean_run(folder):
    done, report = run(folder, "--", "sh", "-c", 'cat; echo "$1" >&2; exit 7', "sh", "--steps")
    assert (done.returncode, done.stdout) == (7, "typed\n")
    assert report["uncovered"] == ["the command started no Python process that torchsan could watch"]
    assert done.stderr.startswith("--steps\n")
    assert done.stderr.endswith("torchsan: no findings (nothing was watched)\n")


def test_the_command_has_the_terminal(folder):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "torchsan", "run", "--", "sh", "-c", "test -t 0 && test -t 1 && test -t 2"]
    assert subprocess.run(command, cwd=folder.path, stdin=theirs, stdout=theirs, stderr=theirs).returncode == 0
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize("name", ["train.py", "train", "./script"])
def test_a_file_after_the_dashes_is_run_by_python_unless_it_is_executable(folder, name):
    folder.write(name, "echo 1" if name == "./script" else "print(1)")
    (folder.path / name).chmod(0o755 if name != "train" else 0o644)
    assert run(folder, "--", name)[0].stdout == "1\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_command_once(folder, number, send):
    program = f"""
        import signal
        got = []
        signal.signal({number}, lambda *_: got.append(1))
        open("ready", "w")
        while not got:
            time.sleep(0.01)
        time.sleep(0.5)
        sys.exit(40 + len(got))
    """
    folder.write("main.py", FIND, program)
    process = start(folder, "--", "python", "main.py")
    wait_for((folder.path / "ready").exists)
    send(process.pid, number)
    assert finish(folder, process)[0].returncode == 41


@pytest.mark.parametrize("has_own_group", [True, False], ids=["with a group of its own", "without PATH"])
def test_a_signal_is_not_withheld_from_a_command_that_has_missed_it(folder, has_own_group):
    folder.write("main.py", FIND, "os.setpgid(0, 0)\n" if has_own_group else "", "open('ready', 'w'); time.sleep(30)")
    process = start(folder, "--", sys.executable, "main.py", env={} if has_own_group else {"PATH": "none"})
    wait_for((folder.path / "ready").exists)
    (os.killpg if has_own_group else os.kill)(process.pid, signal.SIGTERM)
    assert finish(folder, process)[0].returncode == -signal.SIGTERM


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_run_dies_of_the_commands_signal_after_its_report(folder, number):
    folder.write("main.py", FIND, f"find(1); os.kill(os.getpid(), {number}); time.sleep(99)")
    done, report = run(folder, "--", "python", "main.py")
    assert (done.returncode, lines(report), "torchsan: 1 finding (" in done.stderr) == (-number, {1: 1}, True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tell a child of its parent's death")
def test_a_killed_run_takes_the_command_with_it_and_leaves_its_findings(folder):
    folder.write("main.py", FIND, "find(1); time.sleep(999)")
    process = start(folder, "--", "python", "main.py")
    wait_for((folder.path / "report.json").exists)
    process.kill()
    process.communicate()
    wait_for(lambda: not working_in(folder))
    assert "lost-write" in (folder.path / "report.json").read_text()
