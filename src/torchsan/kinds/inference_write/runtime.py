"""Explains PyTorch's refusal to write to an inference tensor."""

from __future__ import annotations

import ast

from torchsan.checks.base import related
from torchsan.checks.errors import ErrorCheck, Failure
from torchsan.kinds.inference_write import KIND, Facts
from torchsan.kinds.inference_write.cures import CREATED, LABEL, help_for, modes_around
from torchsan.syntax.code import code_of
from torchsan.syntax.operands import assigned_value, target_of, viewed_by
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts


class InferenceWrite(ErrorCheck):
    """Needs nothing but the error and the source."""

    kind = KIND

    def explain(self, failure: Failure) -> None:
        if not error_texts.is_inference_write(failure.error):
            return
        write = node_of(failure.site) if failure.site.is_direct else None
        made = _made_at(write) if write else None
        self.found(
            failure.site,
            LABEL,
            also=related("created", CREATED, code_of(made).location(made) if made else None),
            help=help_for(write, made, failure.module),
            module=failure.module,
            facts=Facts(),
            error=failure.error,
        )


def _made_at(write: ast.AST) -> ast.expr | None:
    """The expression in inference mode that gave the written tensor, if that stands in the same function."""
    holder, use = viewed_by(target_of(write)), write
    while holder and (value := assigned_value(holder, use)):
        holder, use = viewed_by(value), value
        if holder is None and modes_around(value):
            return value
    return None


CHECKS = [InferenceWrite]
