"""Windows refuses to replace a file that another process has open."""

import os
from pathlib import Path

import pytest

from torchsan.findings.report import Report
from torchsan.run.spool import Spool
from torchsan.source.edits import write_source
from torchsan.source.files import SourceError, read_source


def refuse(monkeypatch, owner, name, times, meanwhile=lambda: None):
    original, refusals = getattr(owner, name), list(range(times))

    def refusing(*args):
        if not refusals:
            return original(*args)
        refusals.pop()
        meanwhile()
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(owner, name, refusing)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a.py").write_text("old")
    return tmp_path / "a.py"


def test_a_file_is_replaced_once_it_is_free(path, monkeypatch):
    refuse(monkeypatch, os, "replace", 2)
    monkeypatch.delattr(os, "chown")
    write_source(read_source(path), "new")
    assert path.read_text() == "new"


def test_a_file_that_stays_in_use_is_left(path, monkeypatch):
    refuse(monkeypatch, os, "replace", 99)
    with pytest.raises(SourceError, match="Access is denied"):
        write_source(read_source(path), "new")
    assert (path.read_text(), os.listdir(path.parent)) == ("old", ["a.py"])


def test_what_an_editor_saves_during_the_wait_is_kept(path, monkeypatch):
    refuse(monkeypatch, os, "replace", 1, lambda: path.write_text("saved"))
    with pytest.raises(SourceError, match="changed since"):
        write_source(read_source(path), "new")
    assert path.read_text() == "saved"


def test_a_workers_report_is_not_lost(tmp_path, monkeypatch):
    refuse(monkeypatch, os, "replace", 1)
    refuse(monkeypatch, Path, "read_bytes", 1)
    spool = Spool(tmp_path)
    assert spool.publish("worker", Report())
    assert list(spool.reports()) == ["worker"]
