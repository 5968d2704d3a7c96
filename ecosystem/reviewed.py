"""The reviewed list of findings and hints, and how a run differs from it."""

import json
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

VERDICTS = ("true", "harmless", "false", "unreviewed")

_HEADER = """\
# What torchsan says about the libraries of libraries.toml. The verdicts are model-labelled, from reading the code.
#   true        a bug: the code does not do what it is meant to
#   harmless    what the report says is so, but it is meant, or changes no result
#   false       what the report says is not so, or the code is correct and ordinary; mend torchsan
#   unreviewed  taken in by --accept; give it one of the other verdicts, and say why
"""


@dataclass(frozen=True, order=True)
class Entry:
    """A finding or a hint in a library, with its verdict. Entries of one kind at one place are equal."""

    release: str
    command: str
    """What reports it: `check` or `tests`."""
    file: str
    cell: int
    """In a notebook, or else 0."""
    line: int
    kind: str
    hint: bool
    test: str = field(default="", compare=False)
    """A test that shows it. Every sample includes this test, so that no seed loses the entry."""
    verdict: str = field(default="unreviewed", compare=False)
    why: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        if self.verdict not in VERDICTS:
            raise ValueError(f"{self}: the verdict must be one of {', '.join(VERDICTS)}")
        if self.verdict != "unreviewed" and not self.why:
            raise ValueError(f"{self}: say why it is {self.verdict}")

    def __str__(self) -> str:
        place = f"{self.file}:cell {self.cell}:{self.line}" if self.cell else f"{self.file}:{self.line}"
        return f"{self.release} {self.command}: {'hint' if self.hint else 'finding'} {self.kind} at {place}"


def differences(reviewed: Collection[Entry], seen: Collection[Entry]) -> list[tuple[str, Entry]]:
    """Each entry that fails the comparison, with the reason: new, lost, false or unreviewed."""
    found = [("new", entry) for entry in sorted(seen) if entry not in reviewed]
    for entry in sorted(reviewed):
        if entry not in seen:
            found.append(("lost", entry))
        elif entry.verdict in ("false", "unreviewed"):
            found.append((entry.verdict, entry))
    return found


def load_entries(path: Path) -> list[Entry]:
    tables = tomllib.loads(path.read_text(encoding="utf-8")).get("entry", [])
    return [Entry(**{"cell": 0, "hint": False} | table) for table in tables]


def save_entries(path: Path, entries: Iterable[Entry]) -> None:
    lines = [_HEADER]
    for entry in sorted(entries):
        lines.append("\n[[entry]]\n")
        for key, value in asdict(entry).items():
            if value or key in ("line", "why"):
                lines.append(f"{key} = {json.dumps(value, ensure_ascii=False)}\n")  # which TOML spells alike
    path.write_text("".join(lines), encoding="utf-8")
