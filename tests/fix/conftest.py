import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support.machines import MACHINES, is_offered


@pytest.fixture(scope="session")
def server():
    command = [sys.executable, str(Path(__file__).with_name("forkserver.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


class Project:
    """A scratch folder in which to write programs, fix them and run them."""

    def __init__(self, path, server):
        self.path, self._server = path / "project", server
        self.path.mkdir()
        self.variables = {}
        self.stdin = os.devnull
        self.prelude = ""
        """Code to run first, in the same process. It exits with status 77 if this machine lacks what it needs."""

    def write(self, name, *parts):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text("".join(map(textwrap.dedent, parts)))

    def read(self, name):
        return (self.path / name).read_text()

    def files(self):
        return {str(each.relative_to(self.path)): each.is_file() and each.read_bytes() for each in self.path.rglob("*")}

    def contain_by(self, way):
        """One of TORCHSAN_CONTAINMENT's values, "" for the best, or a key of `support.machines.MACHINES`."""
        name, self.prelude = MACHINES.get(way, (way, ""))
        self.variables["TORCHSAN_CONTAINMENT"] = name

    def fix(self, *words):
        done = self.python("fix", *words)
        if "does not work here" in done.stderr and not is_offered(self.variables["TORCHSAN_CONTAINMENT"]):
            pytest.skip(done.stderr)
        return done

    def python(self, *words):
        out, err = self.path.with_name("out"), self.path.with_name("err")
        request = [str(self.path), words, str(out), str(err), str(self.stdin), self.variables, self.prelude]
        print(json.dumps(request), file=self._server.stdin, flush=True)
        status = int(self._server.stdout.readline())
        if status == 77:
            pytest.skip(err.read_text())
        return subprocess.CompletedProcess(words, status, out.read_bytes().decode(errors="replace"), err.read_text())


@pytest.fixture
def project(tmp_path, server):
    return Project(tmp_path, server)
