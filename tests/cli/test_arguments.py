import json
import os
import pty
import subprocess
import sys

import pytest

from torchsan.cli import main
from torchsan.findings.registry import KINDS


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "usage:"),
        ("chekc", "did you mean 'check'"),
        ("main.py", "did you mean `torchsan run main.py`"),
        ("run", "name a script"),
        ("run -m", "name a script"),
        ("run python main.py", "leave out 'python'"),
        ("run gone.py", "cannot open 'gone.py'"),
        ("fix gone.py", "cannot open 'gone.py'"),
        ("run notes.ipynb", "notes.ipynb:1: not a notebook"),
        ("run gone.ipynb", "gone.ipynb: cannot be read"),
        ("run r.ipynb", "a notebook in R, not in Python"),
        ("run empty.ipynb --steps 2", "a notebook takes no arguments"),
        ("run sh train.sh", "to run a command, put `--` before it"),
        ("run -- gone", "cannot run 'gone': no such command"),
        ("run -- gone.py", "cannot open 'gone.py'"),
        ("run -- train.sh", "try `-- sh train.sh`"),
        ("run --protekt main.py", "did you mean '--protect'"),
        ("run --steps 0 main.py", "at least 1"),
        ("run --format xml main.py", "invalid choice"),
        ("run --select lost_writes main.py", "did you mean 'lost-write'"),
        ("run --select= main.py", "at least one kind"),
        ("run --output . main.py", "is a folder"),
        ("run --output main.py main.py", "would overwrite the source file"),
        ("run --output main.py/report.json main.py", "cannot make the folder"),
        ("run bad/main.py", "pyproject.toml: [tool.torchsan]: unknown setting 'selct'"),
        ("explain stale-weight", "did you mean 'stale-weights'"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_runs(folder, monkeypatch, capsys, words, said):
    for name in ("main.py", "bad/main.py", "notes.ipynb", "train.sh"):
        folder.write(name, "import os; os.abort()")
    folder.write("r.ipynb", '{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}')
    folder.write("empty.ipynb", '{"cells": []}')
    folder.write("bad/pyproject.toml", "[tool.torchsan]\nselct = []")
    monkeypatch.chdir(folder.path)
    with pytest.raises(SystemExit) as leaving:
        sys.exit(main(words.split()))
    assert leaving.value.code == 2
    assert said in capsys.readouterr().err


def test_a_missing_module_is_a_wrong_call(folder):
    done = folder.torchsan("run", "-m", "json.gone")
    assert (done.returncode, done.stderr) == (2, "torchsan: error: No module named json.gone\n")


def test_the_report_goes_to_standard_output_only_on_request(folder):
    folder.write("main.py", "")
    assert json.loads(folder.torchsan("run", "--format=json", "--output", "-", "main.py").stdout)["findings"] == []
    done = folder.torchsan("run", "--format=json", "main.py")
    assert done.stdout == ""
    assert '"findings": []' in done.stderr


def test_explain_lists_the_kinds_and_prints_a_page(capfd):
    assert main(["explain"]) == 0
    assert [line.split()[0] for line in capfd.readouterr().out.splitlines()] == list(KINDS)
    assert main(["explain", "lost-write"]) == 0
    assert capfd.readouterr().out == KINDS["lost-write"].page()


def test_explain_is_typeset_on_a_terminal():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "torchsan", "explain", "index-type"]
    with subprocess.Popen(command, stdout=theirs, env=os.environ | {"TERM": "xterm", "NO_COLOR": ""}) as process:
        os.close(theirs)
        shown = b""
        while b"Not caught" not in shown:
            shown += os.read(ours, 1 << 16)
    os.close(ours)
    assert (process.returncode, b"\x1b[" in shown, b"```" in shown) == (0, True, False)


def test_the_command_line_loads_nothing_heavy(folder):
    program = "import sys, torchsan.cli; print({'torch', 'rich', 'executing', 'multiprocessing'} & set(sys.modules))"
    assert folder.python("-c", program).stdout == "set()\n"
