"""What the tests of `torchsan run` with several processes share."""

import atexit
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import torchsan

SOURCE = Path(torchsan.__file__).parents[1]
PTH = Path(__file__).parents[2] / "src" / "torchsan.pth"

# `find(n)` files a finding on line n as a check would. It spares the seconds that importing torch takes.
FIND = """\
import os, subprocess, sys, time
def find(line, is_hint=False):
    from torchsan.findings.finding import Finding
    from torchsan.run.worker import watcher
    from torchsan.source.location import Location
    location = Location(os.path.abspath("made_up.py"), line, 1, line, 2)
    watcher().report.add(Finding("lost-write", "made up", location, is_hint=is_hint))
"""
LOST_LINE = 4
TORCH = """\
import os, subprocess, sys, time
import torch
def bug():
    t = torch.zeros(3); t[[0, 1]].fill_(1)
def step():
    torch.ones(2, requires_grad=True).exp().sum().backward()
"""
JSON = ("--format=json", "--output=report.json")


def run(folder, *words, **options):
    """The finished process and its report, after a look for anything that the run has left behind."""
    return finish(folder, start(folder, *words, **options))


def _temporary(folder):
    """A short path to the folder's `tmp`, since the path of a socket has a limit that pytest's folders pass."""
    (folder.path / "tmp").mkdir(exist_ok=True)
    holder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, holder)
    os.symlink(folder.path / "tmp", link := os.path.join(holder, "t"))
    return link


def start(folder, *words, python=sys.executable, env=None):
    variables = {"PATH": os.path.dirname(python) + os.pathsep + os.environ["PATH"], "TMPDIR": _temporary(folder)}
    variables["IPYTHONDIR"] = str(folder.path / "ipython")
    with open(folder.path / "stdout", "w") as out, open(folder.path / "stderr", "w") as err:
        return subprocess.Popen(
            [python, "-m", "torchsan", "run", *JSON, *words],
            cwd=folder.path,
            env=os.environ | variables | (env or {}),
            stdin=subprocess.PIPE,
            stdout=out,
            stderr=err,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )


def finish(folder, process, *, leaves_processes=False):
    try:
        process.communicate(b"typed\n", timeout=240)
        if not leaves_processes:
            wait_for(lambda: not working_in(folder), 20)
    finally:
        for pid in working_in(folder):
            os.kill(pid, signal.SIGKILL)
    assert leaves_processes or not list((folder.path / "tmp").glob("torchsan-*"))
    out, err = ((folder.path / name).read_text() for name in ("stdout", "stderr"))
    report = folder.path / "report.json"
    done = subprocess.CompletedProcess(process.args, process.returncode, out, err)
    return done, json.loads(report.read_text()) if report.exists() else None


def working_in(folder):
    """The processes that this test has started, by their working directory. Only Linux shows them."""
    pids = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (entry / "cwd").readlink().is_relative_to(folder.path) and int(entry.name) != os.getpid():
                pids.append(int(entry.name))
    return pids


def wait_for(is_done, seconds=200):
    deadline = time.monotonic() + seconds
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def lines(report, part="findings"):
    """The line of each finding or hint, with its count."""
    assert report["faults"] == []
    return {found["location"]["line"]: found["count"] for found in report[part]}


def make_python(path, *, with_torchsan):
    """A new environment: a bare one, or one with this one's packages and the file that installing torchsan adds."""
    venv.create(path, symlinks=True)
    if with_torchsan:
        (packages,) = path.glob("lib/python*/site-packages")
        folders = [SOURCE, *(entry for entry in sys.path if entry.endswith("site-packages"))]
        (packages / "packages.pth").write_text("".join(f"{entry}\n" for entry in folders))
        shutil.copy(PTH, packages)
    return str(path / "bin" / "python")
