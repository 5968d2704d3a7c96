"""Help for a write that should leave its target alone."""

from __future__ import annotations

from torchsan.syntax import rewrites
from torchsan.syntax.code import code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.running import node_of
from torchsan.trace.sites import CallSite

PROTECT = "or keep the line as it is, inside `with torchsan.protect():`"


def out_of_place_help(site: CallSite, module: str | None = None) -> str | None:
    """A help line that makes this write into a new tensor, where it has such a form."""
    if module and "inplace=True" in module:
        path, _, described = module.rpartition(": ")
        where = f" at `{path}`" if path else ""
        return f"build the {described.partition('(')[0]}{where} with `inplace=False`; other in-place modules can stay"
    if site.is_direct and (node := node_of(site)) and (changes := rewrites.out_of_place(code_of(node), node)):
        return help_line("make a new tensor instead", changes, code_of(node), node)
    return None


def copy_first_help(site: CallSite) -> str:
    """A help line that gives the write a tensor of its own."""
    if site.is_direct and (node := node_of(site)):
        for rewrite in rewrites.writes_to_a_copy(code_of(node), node):
            return help_line("write to a copy", rewrite.changes, code_of(node), node)
    return "write to a copy"
