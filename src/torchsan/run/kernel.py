"""Runs the cells of a notebook in a new Jupyter kernel, as "Run All" would. It writes nothing to the notebook.

    with Kernel("train.ipynb", env=environment) as kernel:
        outcome = kernel.run(read_cells(Target("train.ipynb")), startup="import mine; mine.start()")

It knows nothing of watching. Code in the kernel gets a cell's error through `kernel_setup.on_error`.
"""

import contextlib
import getpass
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TextIO

from torchsan.findings.formats.text import wants_color
from torchsan.findings.output import emit
from torchsan.run.processes import KILL
from torchsan.runner import INTERRUPTED, Target, TargetError, exit_status
from torchsan.source.files import Source, SourceError, read_notebook

_SHUTDOWN_SECONDS = 10  # for the exit handlers of the notebook's code
_POLL_SECONDS = 0.05
_LONGEST_SOCKET_PATH = 100
_COLORS = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a notebook ended."""

    status: int = 0
    """As python would give it. If a signal has killed the kernel, minus its number."""
    error: str | None = None
    """One line, such as `KeyError: 1` or `the kernel died`. None after the last cell, or after `sys.exit`."""
    traceback: str = ""
    cell: int | None = None
    """The cell in which it ended, if that was before the end."""


def read_cells(notebook: Target) -> list[Source]:
    """The code cells. Raises TargetError if the notebook cannot be run: it is damaged, or there is no kernel for it."""
    try:
        cells = read_notebook(notebook.name, must_be_python=True)
    except SourceError as error:
        raise TargetError(str(error)) from None
    check_runnable(notebook)
    return cells


def check_runnable(notebook: Target) -> None:
    """Raise TargetError if there is no kernel for the notebook, or if it is given arguments."""
    if not all(map(importlib.util.find_spec, ("ipykernel", "jupyter_client"))):
        raise TargetError("a notebook needs ipykernel; install it with `pip install 'torchsan[notebook]'`")
    if notebook.args:
        raise TargetError("a notebook takes no arguments; torchsan's flags come before it")


class Kernel:
    """A kernel in this Python, which lives as long as the `with` block, and ends too if this process is killed.

    `cwd` is by default the notebook's folder, as in Jupyter. What the cells print and display goes to `stdout` and
    `stderr`, which must be real files; `input()` reads this process's standard input.
    """

    def __init__(
        self,
        notebook: str,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        stdout: TextIO | None = None,
        stderr: TextIO | None = None,
    ) -> None:
        self._notebook = os.path.abspath(notebook)
        # The kernel imports a debugger, which would warn that it may miss breakpoints.
        self._env = {"PYDEVD_DISABLE_FILE_VALIDATION": "1", **(os.environ if env is None else env)}
        self._cwd = cwd or os.path.dirname(self._notebook)
        self._stdout, self._stderr = stdout or sys.stdout, stderr or sys.stderr
        self._cleanup = contextlib.ExitStack()
        self._interrupts = 0
        self._client: Any = None
        self.process: subprocess.Popen[bytes]

    def __enter__(self) -> Self:
        from jupyter_client.blocking.client import BlockingKernelClient
        from jupyter_client.connect import write_connection_file
        from jupyter_client.launcher import launch_kernel

        with contextlib.ExitStack() as cleanup:
            folder = tempfile.mkdtemp(prefix="torchsan-kernel-")
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            # Sockets in a private folder need no network, and no other user can reach them.
            sockets = os.path.join(folder, "socket")
            is_local = sys.platform != "win32" and len(os.fsencode(sockets)) < _LONGEST_SOCKET_PATH
            address: dict[str, Any] = {"transport": "ipc", "ip": sockets} if is_local else {"ip": "127.0.0.1"}
            key = os.urandom(16).hex().encode()
            connection, _ = write_connection_file(os.path.join(folder, "kernel.json"), key=key, **address)
            command = [sys.executable, "-m", "ipykernel_launcher", "-f", connection]
            # Native code writes straight to our streams, so that what it prints before a crash is not lost.
            command += ["--IPKernelApp.capture_fd_output=False", "--HistoryManager.hist_file=:memory:"]
            self.process = launch_kernel(
                command, stdout=self._stdout.fileno(), stderr=self._stderr.fileno(), env=self._env, cwd=self._cwd
            )
            cleanup.callback(self._kill)
            self._client = BlockingKernelClient(connection_file=connection)
            self._client.load_connection_file()
            self._client.start_channels(hb=False)
            cleanup.callback(self._client.stop_channels)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup, contextlib.suppress(KeyboardInterrupt):
            if self.process.poll() is None and self._interrupts < 2:
                # Not a shutdown request, whose thread races with the exit and may then stall for ten seconds.
                self._client.execute("from torchsan.run.kernel_setup import leave; leave()", silent=True)
                deadline = time.monotonic() + _SHUTDOWN_SECONDS
                while self.process.poll() is None and time.monotonic() < deadline:
                    self._receive()
            if self.process.poll() is None:
                self.send_signal(signal.SIGTERM)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(_SHUTDOWN_SECONDS / 2)

    def run(self, cells: Iterable[Source], *, startup: str = "", stop: Callable[[], bool] = lambda: False) -> Outcome:
        """Run `startup`, and then the cells until one fails or `stop` is true. Ctrl-C interrupts the running cell."""
        setup = f"from torchsan.run.kernel_setup import install; install({self._notebook!r})"
        ended = self._await_start() or self.execute(setup) or self.execute(startup)
        for cell in cells:
            if ended or stop():
                break
            if ended := self._request(cell.text, cell.cell):
                ended = replace(ended, cell=cell.cell)
        return ended or Outcome()

    def execute(self, code: str) -> Outcome | None:
        """Run code of the caller's own, in a namespace that the cells do not see. None if it has run to its end."""
        return self._request(f"__import__('builtins').exec({code!r}, {{}})", None)

    def send_signal(self, number: int) -> None:
        """Signal the kernel and what it has started, as a terminal would."""
        with contextlib.suppress(OSError):
            if sys.platform != "win32":
                os.killpg(self.process.pid, number)
            elif number != signal.SIGINT:  # the console has sent that one to the kernel too
                self.process.terminate()

    def _kill(self) -> None:
        self.send_signal(KILL)
        self.process.wait()

    def _await_start(self) -> Outcome | None:
        """Output is broadcast, and lost until we are subscribed. So ask until an answer arrives on that channel."""
        while self.process.poll() is None:
            request = self._client.kernel_info()
            for _ in range(10):
                if any(_answers(message, request, "status") for message in self._receive()):
                    return None
        return self._outcome_of_death()

    def _request(self, code: str, cell: int | None) -> Outcome | None:
        content = {"code": code, "silent": cell is None, "store_history": cell is not None, "allow_stdin": True}
        request = self._client.session.msg("execute_request", content, metadata={"cellId": str(cell)})
        self._client.shell_channel.send(request)
        request_id, reply, is_idle = request["header"]["msg_id"], None, False
        while reply is None or not is_idle:
            try:
                is_dead = self.process.poll() is not None
                messages = self._receive()
                if is_dead and not messages:
                    return _outcome_of(reply) if reply and _outcome_of(reply) else self._outcome_of_death()
                for message in messages:
                    if _answers(message, request_id, "execute_reply"):
                        reply = message["content"]
                    elif _answers(message, request_id, "status"):
                        is_idle = message["content"]["execution_state"] == "idle"
            except KeyboardInterrupt:
                self._interrupts += 1
                if self._interrupts > 1:  # the cell ignores it
                    return Outcome(INTERRUPTED, "KeyboardInterrupt")
                self.send_signal(signal.SIGINT)
        return _outcome_of(reply) or (Outcome(INTERRUPTED, "KeyboardInterrupt") if self._interrupts else None)

    def _receive(self) -> list[dict[str, Any]]:
        """The messages that come within a moment. Output is shown, and a request for input is answered."""
        import zmq

        client = self._client
        channels = {each.socket: each for each in (client.iopub_channel, client.shell_channel, client.stdin_channel)}
        ready = zmq.select(list(channels), [], [], _POLL_SECONDS)[0]
        messages = [channels[socket].get_msg(timeout=0) for socket in ready]
        for message in messages:
            self._show(message["msg_type"], message["content"])
        return messages

    def _show(self, kind: str, content: dict[str, Any]) -> None:
        if kind == "stream":
            _write(content["text"], self._stdout if content["name"] == "stdout" else self._stderr)
        elif kind == "error":
            text = "\n".join(content["traceback"]) + "\n"
            _write(text if wants_color(self._stderr) else _COLORS.sub("", text), self._stderr)
        elif kind in ("execute_result", "display_data"):
            # A notebook that loads our extension would show each finding a second time.
            if "text/plain" in content["data"] and "torchsan-finding" not in content["data"].get("text/html", ""):
                _write(content["data"]["text/plain"] + "\n", self._stdout)
        elif kind == "input_request":
            self._client.input(self._read_input(content["prompt"], is_secret=content.get("password", False)))

    def _read_input(self, prompt: str, *, is_secret: bool) -> str:
        with contextlib.suppress(EOFError, OSError):
            if is_secret:
                return getpass.getpass(prompt)
            _write(prompt, self._stdout)
            if sys.stdin and (line := sys.stdin.readline()):
                return line.removesuffix("\n")
        return "\x04"  # which the kernel raises as EOFError

    def _outcome_of_death(self) -> Outcome:
        status = self.process.wait()
        return Outcome(status if status < 0 else exit_status(status) or 1, "the kernel died")


def _answers(message: dict[str, Any], request_id: str, kind: str) -> bool:
    return bool(message["msg_type"] == kind and message["parent_header"].get("msg_id") == request_id)


def _outcome_of(reply: dict[str, Any]) -> Outcome | None:
    if reply["status"] == "ok":
        has_left = any(entry.get("source") == "ask_exit" for entry in reply.get("payload", ()))  # by `exit()`
        return Outcome() if has_left else None
    name, value = reply.get("ename", "aborted"), reply.get("evalue", "")
    if name == "SystemExit" and re.fullmatch(r"-?\d+|None|", value):
        return Outcome(exit_status(int(value.replace("None", "") or 0)))
    traceback = _COLORS.sub("", "\n".join(reply.get("traceback", ())))
    error = f"{name}: {value.splitlines()[0]}" if value else name
    return Outcome(INTERRUPTED if name == "KeyboardInterrupt" else 1, error, traceback)


def _write(text: str, stream: TextIO) -> None:
    with contextlib.suppress(OSError):  # a closed pipe must not end the notebook
        emit(text, stream)
