"""A file's text without comments, strings and import aliases, for searches that are faster than a tree's walk."""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from torchsan.source.files import Source

FREEZES = re.compile(r"\.requires_grad(?:_\((?!\)|True)|\s*=(?!=|\s*True))|\n\s*[\w.]*set_grad_enabled\(")
"""Code that may stop a tensor from requiring grad, or switch autograd off for good."""

_STRINGS = [rf"{q}{q}{q}(?:[^{q}\\]++|\\.|{q}(?!{q}{q}))*+{q}{q}{q}|{q}(?:[^{q}\\\n]++|\\.)*+{q}" for q in "\"'"]
_COMMENT_OR_STRING = re.compile("|".join([r"#[^\n]*", *_STRINGS]), re.DOTALL)
_IMPORT = re.compile(r"\b(?:from\s+([\w.]+)\s*)?\bimport\b\s*(\([^)]*\)|(?:\\\n|[^\n;])*)")
_IMPORTED = re.compile(r"([\w.]+|\*)(?:\s+as\s+(\w+))?")


class CodeText:
    """The code of a file or of a notebook's cells, line for line. Each string is `""`, and comments are gone."""

    def __init__(self, sources: Sequence[Source]) -> None:
        texts = {source.cell: _COMMENT_OR_STRING.sub(_emptied, "\n".join(source.lines)) for source in sources}
        self._texts, self.whole = texts, "\n".join(texts.values())
        self.imports: list[str] = []  # dotted names, of modules and of what is taken from them
        self._of_node: dict[ast.AST, str] = {}
        self._aliases: dict[str, str] = {}
        for local, name in self._imported():
            self.imports.append(name)
            if name.partition(".")[0] in ("torch", "copy") and local not in (name, "*", ""):
                self._aliases[local] = name

    def _imported(self) -> Iterator[tuple[str, str]]:
        end = self.whole.find("\n", self.whole.rfind("import") + 1)  # most of a file lies after its last import
        closed = self.whole.find(")", end)
        head = self.whole if min(end, closed) < 0 else self.whole[: closed + 1]
        for module, names in _IMPORT.findall(head):
            if module:
                yield "", module
            prefix = module if module.endswith(".") or not module else f"{module}."
            yield from ((alias or name, prefix + name) for name, alias in _IMPORTED.findall(names))

    @cached_property
    def is_script(self) -> bool:
        """Whether it is meant to be run, so that Python looks for imports in its own folder."""
        return None not in self._texts or "\nif __name__ ==" in self.whole

    @cached_property
    def freezes(self) -> bool:
        return FREEZES.search(self.whole) is not None

    @cached_property
    def _lines(self) -> dict[int | None, list[str]]:
        return {cell: text.split("\n") for cell, text in self._texts.items()}

    @cached_property
    def _alias(self) -> re.Pattern[str]:
        return re.compile("|".join(rf"{name}\b(?<![\w.]{name})" for name in map(re.escape, self._aliases)))

    def of(self, source: Source, node: ast.stmt | ast.expr) -> str:
        """The lines of this node. What is imported from torch or copy has its full name, as `torch.nn.functional`."""
        if node not in self._of_node:
            lines = self._lines[source.cell][node.lineno - 1 : node.end_lineno]
            self._of_node[node] = self.with_full_names("\n".join(lines))
        return self._of_node[node]

    def with_full_names(self, text: str) -> str:
        return self._alias.sub(lambda match: self._aliases[match[0]], text) if self._aliases else text


def _emptied(match: re.Match[str]) -> str:
    return "" if match[0][0] == "#" else '""' + "\n" * match[0].count("\n")
