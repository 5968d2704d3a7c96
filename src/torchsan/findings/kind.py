"""What all commands know about one kind of finding."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Generic, Literal, TypeVar, cast

from torchsan.findings.finding import Finding

Severity = Literal["error", "warning"]
Facts = TypeVar("Facts", bound=Mapping[str, object])
FOLDER = Path(__file__).parents[1] / "kinds"


@dataclass(frozen=True)
class Kind(Generic[Facts]):
    """One kind of bug. It is the `KIND` in the `__init__.py` of its folder, `kinds/NAME/`, which also holds:

    - `runtime.py`, with the `CHECKS` that `run` and `watch` start;
    - `static.py`, with the `RULES` that `check` applies;
    - `fix.py`, whose `propose` gives the edits that `fix` tries;
    - `probes.py`, with the `PROBES` that gather evidence for those edits in the runs of `fix`;
    - `page.md`, which `explain` prints.

    `Facts` is the TypedDict beside it, which lists the keys of its findings' `facts`.
    """

    name: str
    severity: Severity
    """An error where PyTorch raises or a gradient is wrong; a warning where the program runs and misses its aim."""
    summary: str
    in_pytorch: str
    """What plain PyTorch does about such a bug."""
    reported_at: str
    """Which line the finding points at."""
    headline: str | Callable[[Facts], str]
    """A finding's `message`. It may use only the facts that `run` and `check` both know, so that they agree."""
    overwrites_saved_tensor: bool = False
    """Whether backward needs a tensor that has changed. `fix` then gets past such a bug by running under `protect`."""
    is_cured_by_protect: bool = False
    """Whether the program, under `protect`, computes what was meant. An edit may turn one such kind into another."""
    identifying_facts: tuple[str, ...] = ()
    """The keys of `facts` that tell apart two findings with the same write and the same saving line."""
    is_allowed_in_reference: bool = False
    """Whether a program that `fix` runs only to compare edits with may have such a finding."""
    is_never_caused_by_fix: bool = False
    """Whether the usual cures of other bugs cause it. `fix` then refuses an edit that brings even a hint of it."""
    overlaps_with: tuple[str, ...] = ()
    """Kinds that may show the same bug from another side. Of two such findings about one line, the first is kept."""
    choices: tuple[str, ...] = ()
    """The names of its cures, if only the author can pick one. `fix --choose` takes them."""
    former_kind: str | None = None
    """The kind that once reported some of its findings. Those have its name as the fact `former_kind`."""

    @property
    def folder(self) -> Path:
        return FOLDER / self.name.replace("-", "_")

    def headline_for(self, facts: Facts) -> str:
        return self.headline if isinstance(self.headline, str) else self.headline(facts)

    def facts_of(self, finding: Finding) -> Facts:
        """The facts of a finding of this kind, with their types."""
        return cast(Facts, finding.facts)

    def load(self, part: Literal["runtime", "static", "fix", "probes"]) -> ModuleType | None:
        """That module of its folder, if it has one. Each loads only when needed, so `check` never imports torch."""
        exists = (self.folder / f"{part}.py").exists()
        return import_module(f"torchsan.kinds.{self.folder.name}.{part}") if exists else None

    def page(self) -> str:
        """The manual page, in Markdown."""
        return (self.folder / "page.md").read_text(encoding="utf-8")

    def description(self) -> str:
        """The whole sentences of the page's first paragraph, on one line."""
        paragraph = " ".join(self.page().split("\n\n")[1].split())
        return paragraph if paragraph.endswith((".", '."')) else paragraph[: paragraph.rindex(". ") + 1]
