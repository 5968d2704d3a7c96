"""The `[tool.torchsan]` table of pyproject.toml."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchsan.findings.registry import UnknownKind, did_you_mean, lookup
from torchsan.source.files import SourceError, read_text
from torchsan.source.paths import START, absolute, is_pseudo, shown

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_KEYS = ("select", "ignore", "exclude", "per-file-ignores", "strict")


class SettingsError(ValueError):
    """The settings cannot be used. The message is one line that names the file and the cause."""


@dataclass(frozen=True)
class Settings:
    """Which findings to report. Patterns are written as in .gitignore, from `root`."""

    select: frozenset[str] | None = None
    """None selects every kind."""
    ignore: frozenset[str] = frozenset()
    exclude: tuple[str, ...] = ()
    per_file_ignores: Mapping[str, frozenset[str]] = field(default_factory=dict, hash=False)
    root: str = START
    strict: bool = False
    """Whether hints count as findings: for the exit status, `--fail-fast`, and failing a test."""

    @classmethod
    def load(cls, start: Path) -> Settings:
        """The settings of the nearest pyproject.toml, at or above `start`, that has a `[tool.torchsan]` table."""
        start = Path(os.path.abspath(start))
        for folder in (start, *start.parents):
            path = str(folder / "pyproject.toml")
            if os.path.isfile(path) and (table := _read_table(path)) is not None:
                try:
                    return cls._from_table(table, str(folder))
                except (SettingsError, UnknownKind) as error:
                    raise SettingsError(f"{shown(path)}: [tool.torchsan]: {error}") from None
        return cls()

    def overridden(
        self, select: Iterable[str] | None = None, ignore: Iterable[str] | None = None, *, strict: bool = False
    ) -> Settings:
        """With the command line's flags: `select` replaces the file's choice of kinds, and `ignore` adds to it."""
        chosen = self if select is None else replace(self, select=_kinds(select), ignore=frozenset())
        return replace(chosen, ignore=chosen.ignore | _kinds(ignore or ()), strict=self.strict or strict)

    def wants(self, kind: str, path: str | None = None, former_kind: str | None = None) -> bool:
        """Whether this kind is reported: anywhere, or in the given file. Either name selects or ignores a finding."""
        names = {kind, former_kind or kind}
        if names & self.ignore or (self.select is not None and not names & self.select):
            return False
        if path is None:
            return True
        ignoring = (pattern for pattern, kinds in self.per_file_ignores.items() if names & kinds)
        return not self.excludes(path) and not any(self._matches((pattern,), path) for pattern in ignoring)

    def excludes(self, path: str | os.PathLike[str]) -> bool:
        """Whether `exclude` covers this file or folder."""
        return bool(self.exclude) and self._matches(self.exclude, os.fspath(path))

    def _matches(self, patterns: tuple[str, ...], path: str) -> bool:
        place = Path(absolute(path))
        if is_pseudo(path) or not place.is_relative_to(self.root):
            return False
        slash = "/" if os.path.isdir(place) else ""
        return _compiled(patterns).match_file(place.relative_to(self.root).as_posix() + slash)

    @classmethod
    def _from_table(cls, table: object, root: str) -> Settings:
        if not isinstance(table, dict):
            raise SettingsError(f"must be a table, not {table!r}")
        for key in table:
            if key not in _KEYS:
                advice = did_you_mean(key, _KEYS) or f"the settings are {', '.join(_KEYS)}"
                raise SettingsError(f"unknown setting {key!r}; {advice}")
        per_file = table.get("per-file-ignores", {})
        if not isinstance(per_file, dict):
            raise SettingsError('per-file-ignores must be a table, such as {"tests/" = ["lost-write"]}')
        strict = table.get("strict", False)
        if not isinstance(strict, bool):
            raise SettingsError(f"strict must be true or false, not {strict!r}")
        return cls(
            select=_kinds(_strings(table, "select")) if "select" in table else None,
            ignore=_kinds(_strings(table, "ignore")),
            exclude=tuple(map(_pattern, _strings(table, "exclude"))),
            per_file_ignores={_pattern(pattern): _kinds(_strings(per_file, pattern)) for pattern in per_file},
            root=root,
            strict=strict,
        )


def _read_table(path: str) -> object:
    try:
        text = read_text(path)
    except SourceError as error:
        if _mentions_torchsan(path):
            raise SettingsError(str(error)) from None
        return None
    if "torchsan" not in text:  # the usual case: no need to load a parser, or to mind another tool's mistakes
        return None
    import tomllib

    try:
        tools = tomllib.loads(re.sub(r"\r\n?", "\n", text)).get("tool")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{shown(path)}: not valid TOML: {error}") from None
    return tools.get("torchsan") if isinstance(tools, dict) else None


def _mentions_torchsan(path: str) -> bool:
    try:
        return b"torchsan" in Path(path).read_bytes().replace(b"\0", b"")
    except OSError:
        return True  # it may, for all we know


def _strings(table: dict[str, Any], key: str) -> list[str]:
    value = table.get(key, [])
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list) or not all(isinstance(item, str) for item in values):
        raise SettingsError(f"{key} must be a list of strings, not {value!r}")
    return values


def _kinds(entries: Iterable[str]) -> frozenset[str]:
    return frozenset(lookup(name).name for entry in entries for name in entry.replace(",", " ").split())


def _pattern(text: str) -> str:
    pattern = text[1:] if text.startswith("./") else text
    try:
        _compiled((pattern,))
    except (ValueError, re.error):
        raise SettingsError(f"{text!r} is not a valid pattern; write it as in .gitignore") from None
    return pattern


@cache
def _compiled(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(patterns)
