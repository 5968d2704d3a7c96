"""What `@pytest.mark.torchsan(...)` asks for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import pytest

from torchsan.findings.registry import UnknownKind, did_you_mean, lookup
from torchsan.findings.settings import Settings

_KEYS = ("expect", "ignore", "watch")
_USAGE = "write expect=KINDS, ignore=KINDS or watch=False"


class MarkerError(ValueError):
    """The marker cannot be used. The message is one line."""


@dataclass(frozen=True, slots=True)
class MarkerOptions:
    """The arguments of all `torchsan` markers on one test, combined."""

    watch: bool = True
    expect: frozenset[str] = frozenset()
    ignore: frozenset[str] = frozenset()

    @classmethod
    def of(cls, marks: Iterable[pytest.Mark]) -> MarkerOptions:
        """From a test's markers, the closest first. Kinds add up, and the closest `watch` decides."""
        options = cls()
        for mark in reversed(list(marks)):
            if mark.args or not mark.kwargs:
                raise MarkerError(_USAGE)
            for key in mark.kwargs:
                if key not in _KEYS:
                    raise MarkerError(f"unknown argument {key!r}; {did_you_mean(key, _KEYS) or _USAGE}")
            expect, ignore = (_kinds(key, mark.kwargs.get(key, ())) for key in ("expect", "ignore"))
            watch = mark.kwargs.get("watch", options.watch or bool(expect))
            if not isinstance(watch, bool):
                raise MarkerError(f"watch must be True or False, not {watch!r}")
            if expect and not watch:
                raise MarkerError("a test that is not watched cannot expect a finding")
            options = cls(watch, options.expect | expect if watch else frozenset(), options.ignore | ignore)
        return options

    def applied_to(self, settings: Settings) -> Settings:
        """An expected kind is looked for even where the project's settings leave it out."""
        select = None if settings.select is None else settings.select | self.expect
        return replace(settings, select=select, ignore=(settings.ignore | self.ignore) - self.expect)


def _kinds(key: str, value: object) -> frozenset[str]:
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(names, list | tuple | set | frozenset) or not all(isinstance(name, str) for name in names):
        raise MarkerError(f"{key} must be a kind or a list of kinds, not {value!r}")
    try:
        return frozenset(lookup(name).name for name in names)
    except UnknownKind as error:
        raise MarkerError(str(error)) from None
