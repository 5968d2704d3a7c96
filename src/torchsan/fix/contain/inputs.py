"""Gives every trial the same input: standard input, and the other descriptors that the shell has opened for `fix`."""

import contextlib
import os
import select
import stat
import struct
import sys
import time
from typing import BinaryIO

from torchsan.fix.contain.linux import call

IDLE_SECONDS = 10.0
_CHUNK = 2**16
_SPLICE_NONBLOCK = 2


class Inputs:
    """The descriptors that `fix` has inherited, as each trial gets them.

    A file is rewound for each trial, and a pipe is replayed. What is open for writing becomes the null device.
    """

    def __init__(self, folder: str) -> None:
        self._offsets: dict[int, int] = {}
        self._pipes: list[_Replay] = []
        self._nulled: list[int] = []
        self._is_dropped = False
        for number in _inherited():
            try:
                mode, access = os.fstat(number).st_mode, _access_mode(number)
            except OSError:
                mode, access = 0, os.O_WRONLY
            is_stream = stat.S_ISFIFO(mode) or stat.S_ISREG(mode) or (stat.S_ISSOCK(mode) and number == 0)
            if stat.S_ISREG(mode) and access == os.O_RDONLY:
                self._offsets[number] = os.lseek(number, 0, os.SEEK_CUR)
            elif is_stream and (access == os.O_RDONLY or (number == 0 and access == os.O_RDWR)):
                if sys.platform == "win32":  # which cannot wait for a pipe
                    self._is_dropped = True
                    self._nulled.append(number)
                else:
                    self._pipes.append(_Replay(number, os.path.join(folder, f"input{number}")))
            else:
                self._nulled.append(number)

    @property
    def has_standard_input(self) -> bool:
        return 0 not in self._nulled

    def gaps(self) -> list[str]:
        """A sentence for each input that the trials may not have got in full.

        CI and ssh leave a pipe open with nothing in it. That cannot be told from a slow writer, so it counts too.
        """
        advice = f"Redirect it from a file, or from {os.devnull} if the program reads none."
        gaps = [f"piped input is not passed on under Windows. {advice}"] if self._is_dropped else []
        for pipe in self._pipes:
            if pipe.was_cut:
                name = f"descriptor {pipe.number}" if pipe.number else "standard input"
                gaps.append(f"{name} was ended for the runs, after {IDLE_SECONDS:g} s in which nothing came. {advice}")
        return gaps

    def open(self) -> dict[int, int | None]:
        """For a new trial: what to put at each descriptor. None stands for the null device."""
        for number, offset in self._offsets.items():
            os.lseek(number, offset, os.SEEK_SET)
        descriptors: dict[int, int | None] = {number: number for number in self._offsets}
        return descriptors | dict.fromkeys(self._nulled) | {pipe.number: pipe.open() for pipe in self._pipes}

    def close(self) -> None:
        """After a trial, and in its own process, which must not hold the writing ends."""
        for pipe in self._pipes:
            pipe.close()

    def feed(self, seconds: float) -> None:
        """Pass input on to the running trial, waiting no longer than this."""
        waits = [pipe.feed() for pipe in self._pipes]
        readers = [reader for reader, _ in waits if reader is not None]
        writers = [writer for _, writer in waits if writer is not None]
        if readers or writers:
            select.select(readers, writers, [], seconds)
        else:
            time.sleep(seconds)


class _Replay:
    """Passes one pipe on to each trial. It reads only as fast as a trial does, and logs the data for the next."""

    def __init__(self, number: int, path: str) -> None:
        self.number, self._path = number, path
        self.was_cut = False
        self._has_ended = False
        self._is_wanted = False
        """Whether any trial has read from it. Until then, on Linux, the input stays for whoever comes after `fix`."""
        self._log: BinaryIO | None = None
        self._reader = self._writer = -1
        self._sent = self._previewed = 0
        self._idle_since = 0.0

    def open(self) -> int:
        self._log = open(self._path, "a+b", buffering=0)  # noqa: SIM115
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        self._sent = self._previewed = 0
        self._idle_since = time.monotonic()
        return self._reader

    def close(self) -> None:
        self._close_writer()
        if self._log is not None:
            os.close(self._reader)
            self._log.close()
            self._log = None

    def _close_writer(self) -> None:
        if self._writer >= 0:
            os.close(self._writer)
            self._writer = -1

    def feed(self) -> tuple[int | None, int | None]:
        """Pass on one chunk. Gives the descriptors to wait for: one to read from, and one to write to."""
        if self._writer < 0 or self._log is None:
            return None, None
        if self._previewed:
            if _bytes_in(self._reader) < self._previewed:
                self._sent = self._log.write(os.read(self.number, self._previewed))
                self._is_wanted, self._previewed = True, 0
            self._idle_since = time.monotonic()
            return None, None
        if chunk := os.pread(self._log.fileno(), _CHUNK, self._sent):
            with contextlib.suppress(BlockingIOError):
                self._sent += os.write(self._writer, chunk)
            self._idle_since = time.monotonic()
            return None, self._writer
        if self._has_ended:
            self._close_writer()
            return None, None
        if select.select([self.number], [], [], 0)[0]:
            if not self._preview():
                with contextlib.suppress(BlockingIOError):
                    self._has_ended = not self._log.write(os.read(self.number, _CHUNK))
            return None, self._writer
        if _bytes_in(self._reader):
            self._idle_since = time.monotonic()
        elif time.monotonic() > self._idle_since + IDLE_SECONDS:
            self._has_ended = self.was_cut = True
        return self.number, None

    def _preview(self) -> bool:
        """Show the trial the start of the input, without taking it out of the pipe."""
        if sys.platform == "linux" and not self._is_wanted:
            with contextlib.suppress(OSError):  # it is no pipe
                self._previewed = call("tee", self.number, self._writer, _CHUNK, _SPLICE_NONBLOCK)
        return self._previewed > 0


def install(descriptors: dict[int, int | None]) -> None:
    """In the trial's process, carry out what `Inputs.open` gave."""
    null = os.open(os.devnull, os.O_RDWR)
    for number, source in descriptors.items():
        os.dup2(null if source is None else source, number)
    if null not in descriptors:
        os.close(null)


def _inherited() -> list[int]:
    """Python opens its own files so that they are not inherited, so those that are came from outside."""
    numbers = [0]
    with contextlib.suppress(OSError):
        for number in map(int, os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd")):
            with contextlib.suppress(OSError):
                if number > 2 and os.get_inheritable(number):
                    numbers.append(number)
    return numbers


def _access_mode(descriptor: int) -> int:
    if sys.platform == "win32":
        return os.O_RDONLY
    import fcntl

    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE


def _bytes_in(pipe: int) -> int:
    import fcntl
    import termios

    count: int = struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]
    return count
