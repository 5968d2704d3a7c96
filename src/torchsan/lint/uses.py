"""Where a variable is read."""

import ast
from collections.abc import Iterator

from torchsan.lint.values import Frame


def uses_of(frame: Frame, name: str) -> Iterator[ast.Name]:
    for statement in frame.body:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load):
                yield node
