"""The kinds of finding."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    severity: Severity
    """An error where PyTorch raises or a gradient is wrong; a warning where the program runs and misses its aim."""
    summary: str

    def page(self) -> str:
        """The manual page, in Markdown."""
        return (Path(__file__).parent / "pages" / f"{self.name}.md").read_text(encoding="utf-8")

    def description(self) -> str:
        """The whole sentences of the page's first paragraph, on one line."""
        paragraph = " ".join(self.page().split("\n\n")[1].split())
        return paragraph if paragraph.endswith((".", '."')) else paragraph[: paragraph.rindex(". ") + 1]


KINDS = {
    kind.name: kind
    for kind in [
        Kind("saved-overwritten", "error", "a write changed a tensor that backward still needed"),
        Kind("stale-weights", "error", "an optimizer step changed weights that backward still needed"),
        Kind("stale-graph", "error", "backward entered a graph that an earlier backward had freed"),
        Kind("leaf-write", "error", "a write to a leaf that requires grad, or to its view"),
        Kind("view-write", "error", "a write to a view that autograd cannot follow"),
        Kind("inference-write", "error", "a write to an inference tensor outside inference mode"),
        Kind("nonleaf-deepcopy", "error", "deepcopy met a tensor that has a graph"),
        Kind("index-type", "error", "an index of a type that the operation refuses"),
        Kind("overlapping-write", "error", "the target of a write overlaps itself or the source"),
        Kind("untracked-write", "error", "a saved tensor changed where PyTorch's check cannot see it"),
        Kind("lost-write", "warning", "a write went to a temporary copy that nothing reads"),
        Kind("unused-result", "warning", "the result of an out-of-place call was dropped"),
        Kind("duplicate-index", "warning", "an indexed write hit one element twice, and only one write counted"),
        Kind("aliased-snapshot", "warning", "what was kept as a snapshot is an alias, and went on changing"),
        Kind("detached-copy", "warning", "a copy cut the graph, so its source never gets a gradient"),
        Kind("uninitialized-read", "warning", "arithmetic read memory that was never written"),
        Kind("shape-as-data", "warning", "torch.Tensor took a shape for its data"),
    ]
}


class UnknownKind(ValueError):
    """No kind has this name."""


def lookup(name: str) -> Kind:
    """The kind of this name, or UnknownKind with the nearest right one."""
    if name in KINDS:
        return KINDS[name]
    hint = did_you_mean(name, KINDS) or "`torchsan explain` lists the kinds"
    raise UnknownKind(f"unknown kind {name!r}; {hint}")


def severity_of(name: str) -> Severity:
    """The severity to print. A report loaded from a later torchsan may hold kinds unknown here."""
    return KINDS[name].severity if name in KINDS else "error"


def did_you_mean(word: str, names: Iterable[str]) -> str | None:
    import difflib

    word, names = word.strip().lower().replace("_", "-"), list(names)
    nearest = difflib.get_close_matches(word, names, n=1) or [name for name in names if word and word in name]
    return f"did you mean {nearest[0]!r}?" if nearest else None
