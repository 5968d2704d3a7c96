import errno
import os
from types import SimpleNamespace

import pytest

from torchsan.findings import output


def test_a_file_that_takes_a_little_at_a_time_gets_everything():
    pieces = []
    output.write_all(SimpleNamespace(write=lambda data: pieces.append(data[:2]) or 2), b"abcde")
    assert pieces == [b"ab", b"cd", b"e"]


def test_a_full_pipe_that_does_not_block_is_an_error():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with open(reader), open(writer, "w") as stream, pytest.raises(BlockingIOError):
        output.emit("x" * 2**22, stream)


@pytest.mark.parametrize(("platform", "raised"), [("win32", BrokenPipeError), ("linux", OSError)])
def test_windows_has_its_own_error_for_a_closed_pipe(monkeypatch, platform, raised):
    def write(data):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(output, "sys", SimpleNamespace(platform=platform))
    with pytest.raises(raised) as caught:
        output.write_all(SimpleNamespace(write=write), b"text")
    assert caught.type is raised
