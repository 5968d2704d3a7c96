"""What every way of containment offers to the code that starts trials."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import quote, unquote

from torchsan.fix.contain.folders import Folders
from torchsan.fix.contain.scratch import Scratch


class ContainmentError(Exception):
    """A way of containment cannot be set up here. The message is one line."""


@dataclass(frozen=True)
class PathMap:
    """Translates between real paths and those of a scratch copy, in which `/a/b` is `tree/a/b`."""

    tree: str = ""
    """Empty if trials see the files at their real paths."""

    def in_trial(self, path: str) -> str:
        if not self.tree:
            return path
        drive, rest = os.path.splitdrive(path)
        return os.path.normpath(os.path.join(self.tree, quote(drive, safe=""), rest.lstrip(os.sep)))

    def real(self, text: str) -> str:
        """The text, which may be a path or mention some, with real paths in place of the copy's."""
        if not self.tree or self.tree not in text:
            return text
        if os.sep == "/":
            return "/" if text == self.tree else text.replace(self.tree, "")
        first, *others = text.split(self.tree + os.sep)
        parts = (each.partition(os.sep) for each in others)
        return first + "".join(unquote(folder) + separator + rest for folder, separator, rest in parts)


class Containment(ABC):
    """One way to keep the writes of trials away from the user's files.

    For each trial, `fix` calls `prepare`, the new process calls `enter`, and then `fix` calls `discard`.
    """

    paths = PathMap()

    def __init__(self, scratch: Scratch, folders: Folders) -> None:
        self.scratch, self.folders = scratch, folders
        self.exchange = scratch.subfolder("exchange")
        """What a trial writes here reaches `fix` and later trials."""

    @abstractmethod
    def probe(self) -> None:
        """Try this way for real, and raise ContainmentError if it does not work."""

    @abstractmethod
    def notice(self) -> list[str]:
        """Sentences that say, before the first trial, what is contained and what is not."""

    @abstractmethod
    def prepare(self, sources: dict[str, bytes]) -> None:
        """Get ready for a trial that finds these contents in place of these files."""

    @abstractmethod
    def enter(self) -> None:
        """On Linux, contain the calling process, which has one thread, and all that it will start."""

    @abstractmethod
    def discard(self) -> None:
        """Drop what the trial has written."""

    @abstractmethod
    def make_writable(self, paths: Collection[str]) -> bool:
        """A trial was denied a write to one of these. Give later trials their own copies; False if that cannot help."""

    @abstractmethod
    def why_denied(self) -> str:
        """Says which writes this way denies, and what to do about one."""

    def python_may_write(self) -> list[str] | None:
        """If the system denies nothing: the folders outside which Python itself is to refuse writes."""
        return None

    def command(self, words: list[str]) -> list[str]:
        """On other systems, the command that runs this one contained."""
        return words

    def environment(self) -> dict[str, str]:
        """The variables to set in a trial."""
        return {}

    def as_seen(self, word: str) -> str:
        """An argument of the program, or an entry of `sys.path`, as a trial should get it."""
        return word
