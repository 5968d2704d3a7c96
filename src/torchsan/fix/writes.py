"""Proposals that let a write leave its target alone."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torchsan.fix.draft import line_at
from torchsan.fix.plan import FixContext, Proposal
from torchsan.syntax import rewrites
from torchsan.syntax.code import Code
from torchsan.syntax.nodes import callee_of


def twins(context: FixContext, code: Code, node: Any) -> Iterator[Proposal]:
    """The same operation, out of place."""
    built = context.at(context.run.built_at.get(context.finding.module or ""))
    if built and (changes := rewrites.inplace_off(*built)):
        yield Proposal("build the module with `inplace=False`", changes)
    elif changes := rewrites.out_of_place(code, node, is_verified=True):
        yield Proposal("compute a new tensor instead of writing", changes)


def copies_first(code: Code, node: Any, copy: str = ".clone()") -> list[Proposal]:
    return [Proposal(*each) for each in rewrites.writes_to_a_copy(code, node, copy, is_verified=True)]


def displacing(context: FixContext) -> list[Proposal]:
    """Out-of-place forms. They hold only if nothing reads the old tensor afterwards."""
    write = context.at(context.finding.location)
    refused = context.run.refused_writes.get(line_at(context.finding.location))
    if write is None:
        return []
    # PyTorch objects to some writes only later, so that no call failed here.
    operation = refused or _spelt_operation(write[1])
    return [replace(each, made_out_of_place=operation) for each in (*twins(context, *write), *copies_first(*write))]


def _spelt_operation(node: Any) -> str:
    if isinstance(node, ast.AugAssign):
        return type(node.op).__name__.lower().replace("mult", "mul")
    return (callee_of(node) or "clone").rstrip("_")
