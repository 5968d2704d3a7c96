"""What torchsan has to say about one place in a program."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from torchsan.source.location import Location

if TYPE_CHECKING:
    from torchsan.regions.picture import Picture

Role = Literal["saved", "needed", "created", "written", "read", "library", "forward"]


@dataclass(frozen=True, slots=True)
class Related:
    """Another place that plays a part in a finding."""

    role: Role
    message: str
    location: Location


@dataclass(slots=True)
class Finding:
    """One bug. `message` is the headline, and `label` stands under the marked source."""

    kind: str
    message: str
    location: Location
    label: str = ""
    related: list[Related] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    help: list[str] = field(default_factory=list)
    count: int = 1
    module: str | None = None
    """The module in which it happened, such as `encoder.layers.3.act: ReLU(inplace=True)`."""
    picture: Picture | None = None
    ranks: list[int] = field(default_factory=list)
    """The processes of a distributed job that met it."""
    facts: dict[str, str | int | bool] = field(default_factory=dict)
    """What the headline and the cures need to know beyond the locations. Each kind lists its keys in its `Facts`."""
    is_hint: bool = False
    """Whether a correct program might do the same on purpose. The first help then states that intent in code."""

    @property
    def former_kind(self) -> str | None:
        """The kind that once reported this. Settings and ignore comments that name it still apply."""
        return str(self.facts["former_kind"]) if "former_kind" in self.facts else None
