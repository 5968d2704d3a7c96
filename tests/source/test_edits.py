import ast
import os
import signal
import subprocess
import sys

import pytest

from torchsan.source import paths
from torchsan.source.edits import Edit, apply_edits, git_patch, write_source
from torchsan.source.files import Source, SourceError, read_source


def edited(path):
    source = read_source(path)
    node = next(node for node in ast.walk(source.parse()) if isinstance(node, ast.AugAssign))
    return source, apply_edits(source, [Edit(*source.span(node), "x = x + 1\ny = 2")])


@pytest.mark.parametrize(
    ("head", "encoding", "newline"),
    [("", "utf-8", "\n"), ("", "utf-8-sig", "\r\n"), ("# coding: latin-1\n", "latin-1", "\r")],
)
def test_only_the_range_changes(tmp_path, head, encoding, newline):
    def saved(statement):
        return f"{head}é = 'ü';\t{statement}  # note \n\x0c\nz=3".replace("\n", newline).encode(encoding)

    (tmp_path / "a.py").write_bytes(saved("x += 1"))
    write_source(*edited(tmp_path / "a.py"))
    assert (tmp_path / "a.py").read_bytes() == saved("x = x + 1\ny = 2")


def test_mode_and_symlink_are_kept(tmp_path):
    real, link = tmp_path / "real.py", tmp_path / "link.py"
    real.write_text("x += 1\n")
    real.chmod(0o751)
    link.symlink_to("real.py")
    write_source(*edited(link))
    assert (link.is_symlink(), real.stat().st_mode & 0o777, real.read_text()) == (True, 0o751, "x = x + 1\ny = 2\n")
    assert sorted(os.listdir(tmp_path)) == ["link.py", "real.py"]


@pytest.mark.parametrize(
    ("meanwhile", "said"),
    [(lambda path: path.write_text("x += 2\n"), "changed since"), (lambda path: path.chmod(0o444), "read-only")],
)
def test_a_file_that_may_not_be_changed_is_left(tmp_path, meanwhile, said):
    path = tmp_path / "a.py"
    path.write_text("x += 1\n")
    source, text = edited(path)
    meanwhile(path)
    before = path.read_bytes()
    with pytest.raises(SourceError, match=said):
        write_source(source, text)
    assert path.read_bytes() == before


def test_a_kill_before_the_last_step_leaves_the_old_file(tmp_path):
    (tmp_path / "a.py").write_text("old")
    program = (
        "import os; from torchsan.source.edits import write_atomically\n"
        "write_atomically('a.py', b'new', last_check=lambda: os.kill(os.getpid(), 9))"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -signal.SIGKILL
    assert (tmp_path / "a.py").read_text() == "old"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_in_the_middle_of_a_write_in_place_loses_nothing(tmp_path, number):
    (tmp_path / "a.py").write_text("the old text")
    program = f"""if True:
        import os, sys
        from torchsan.source.edits import write_in_place
        def before_truncating(frame, event, function):
            if event == "c_call" and function.__name__ == "truncate":
                os.kill(os.getpid(), {number})
        sys.setprofile(before_truncating)
        write_in_place("a.py", b"new")
    """
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -number
    texts = [path.read_text() for path in sorted(tmp_path.iterdir())]
    assert texts == (["new old text", "the old text"] if number == signal.SIGKILL else ["new"])


def test_a_write_in_place_that_finds_no_room_puts_the_old_text_back(tmp_path):
    (tmp_path / "a.py").write_text("old")
    program = """if True:
        import resource
        from torchsan.source.edits import write_in_place
        resource.setrlimit(resource.RLIMIT_FSIZE, (5, 5))
        write_in_place("a.py", b"much longer")
    """
    done = subprocess.run([sys.executable, "-B", "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "File too large" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_edits_come_in_any_order_but_may_not_overlap():
    source = Source("a.py", "abcdef")
    assert apply_edits(source, [Edit(4, 6, "X"), Edit(1, 1, "2"), Edit(1, 1, "1"), Edit(4, 6, "X")]) == "a21bcdX"
    with pytest.raises(ValueError, match="overlaps"):
        apply_edits(source, [Edit(0, 3, ""), Edit(2, 4, "")])


@pytest.mark.parametrize("name", ["a b.py", 'a\t"é".py'])
@pytest.mark.parametrize(
    "data",
    [
        b"a = 1\nx += 1",
        b"\xef\xbb\xbfa = 1\r\nx += 1\r\n\x0cb = 2\r\n",
        b"# coding: latin-1\rx += 1  # \xf6\x85\r",
        b"# coding: shift_jis\nx += 1  # \x95\x5c\n",
    ],
)
def test_git_applies_the_diff(tmp_path, monkeypatch, data, name):
    monkeypatch.setattr(paths, "START", str(tmp_path))
    (tmp_path / name).write_bytes(data)
    source, text = edited(tmp_path / name)
    subprocess.run(["git", "apply"], input=git_patch(source, text), cwd=tmp_path, check=True)
    assert (tmp_path / name).read_bytes() == text.encode(source.encoding)
