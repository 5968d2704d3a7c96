"""Reads the programs of tests/kinds and their marks, which tests/kinds/README.md describes."""

import random
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pytest

HOME = Path(__file__).resolve().parents[1] / "kinds"

_COMMAND = "(?:run|check|device)"
_BLAME = re.compile(rf"  # (blamed|hinted) by ({_COMMAND}(?: and {_COMMAND})*)(?: as ([a-z-]+))?(?=  #|$)")
_MEANT = re.compile(r"( *)#([>+]) (.*)")
_NOTE = re.compile(r"#: (fix leaves it|raises|does no harm here|may do no harm|differs on a device|exhaustive):? ?(.*)")
_LOOKS_LIKE_A_MARK = re.compile(r"#[>+:]|# (blamed|hinted)")


class Verdict(NamedTuple):
    """What a command says of one line: `level` is "blamed" for a finding, and "hinted" for a hint."""

    line: int
    level: str
    kind: str


@dataclass(frozen=True, eq=False)
class Program:
    """One program of the corpus. Lines count in `source`, which is the file without its marks."""

    path: Path
    source: str
    meant: str | None
    """The program that its author meant, unless only the author could say."""
    verdicts: dict[str, list[Verdict]]
    """For each command, all that it must report."""
    notes: dict[str, str]

    @classmethod
    def read(cls, path):
        source, meant, notes = [], [], {}
        verdicts = {"run": [], "check": [], "device": []}
        for line in path.read_text().splitlines():
            if note := _NOTE.fullmatch(line):
                notes[note[1]] = note[2]
            elif change := _MEANT.fullmatch(line):
                if change[2] == ">":
                    meant.pop()
                meant.append(change[1] + change[3])
            else:
                code = _BLAME.sub("", line)
                if _LOOKS_LIKE_A_MARK.search(code):
                    raise ValueError(f"{path}: this is none of the marks in {HOME / 'README.md'}: {line}")
                source.append(code)
                meant.append(code)
                for level, commands, kind in _BLAME.findall(line):
                    for command in commands.split(" and "):
                        verdicts[command].append(Verdict(len(source), level, kind or _kind_of(path)))
        verdicts = {command: sorted(each) for command, each in verdicts.items()}
        return cls(path, _joined(source), None if meant == source else _joined(meant), verdicts, notes)

    @property
    def name(self):
        """Such as `lost_write/bad/named_rows`."""
        return self.path.relative_to(HOME).with_suffix("").as_posix()

    @property
    def kind(self):
        return _kind_of(self.path)

    @property
    def is_bad(self):
        return self.path.parent.name == "bad"

    @property
    def is_mended_by_fix(self):
        return self.meant is not None and "fix leaves it" not in self.notes

    @property
    def report_path(self):
        """Where the whole report of `run` is on file, if it is."""
        return self.path.with_suffix(".txt")

    def findings(self, command):
        return findings_among(self.verdicts[command])


def findings_among(verdicts):
    return [each for each in verdicts if each.level == "blamed"]


def numbered(source):
    """The source with line numbers, for the message of a failure."""
    return _joined(f"{number:3} | {line}" for number, line in enumerate(source.splitlines(), 1))


def sampled(programs, share, always=lambda program: False):
    """All of them, with about this share, always the same, outside the `exhaustive` mark."""
    return [
        each
        if always(each) or random.Random(each.name).random() < share
        else pytest.param(each, marks=pytest.mark.exhaustive)
        for each in programs
    ]


def _kind_of(path):
    return path.parents[1].name.replace("_", "-")


def _joined(lines):
    return "".join(f"{line}\n" for line in lines)


PROGRAMS = [Program.read(path) for path in sorted(HOME.glob("*/*/*.py"))]
BAD_PROGRAMS = [each for each in PROGRAMS if each.is_bad]
