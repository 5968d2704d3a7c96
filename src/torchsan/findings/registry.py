"""Finds the kinds. Each is a folder of `kinds/`, and no list names them."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

from torchsan.findings.kind import FOLDER, Kind, Severity


def _discover(folder: Path) -> dict[str, Kind[Any]]:
    kinds = [import_module(f"torchsan.kinds.{each.parent.name}").KIND for each in folder.glob("*/__init__.py")]
    return {kind.name: kind for kind in sorted(kinds, key=lambda kind: (kind.severity, kind.name))}


KINDS = _discover(FOLDER)
"""By name, errors first."""


class UnknownKind(ValueError):
    """No kind has this name."""


def lookup(name: str) -> Kind[Any]:
    """The kind of this name, or UnknownKind with the nearest right one."""
    if name in KINDS:
        return KINDS[name]
    advice = did_you_mean(name, KINDS) or "`torchsan explain` lists the kinds"
    raise UnknownKind(f"unknown kind {name!r}; {advice}")


def severity_of(name: str) -> Severity:
    """The severity to print. A report loaded from a later torchsan may hold kinds unknown here."""
    return KINDS[name].severity if name in KINDS else "error"


def did_you_mean(word: str, names: Iterable[str]) -> str | None:
    import difflib

    word, names = word.strip().lower().replace("_", "-"), list(names)
    nearest = difflib.get_close_matches(word, names, n=1) or [name for name in names if word and word in name]
    return f"did you mean {nearest[0]!r}?" if nearest else None
