"""Help for a write that should leave its target alone."""

from torchsan.lint.values import ProgramPoint
from torchsan.syntax import rewrites
from torchsan.syntax.help import help_line


def out_of_place_help(point: ProgramPoint, advice: str = "make a new tensor") -> str | None:
    """A help line that makes this write into a new tensor, where it has such a form."""
    changes = rewrites.out_of_place(point.code, point.node)
    return help_line(advice, changes, point.code, point.node) if changes else None


def new_tensor_advice(point: ProgramPoint) -> str:
    return out_of_place_help(point) or "write to a `.clone()` of it"
