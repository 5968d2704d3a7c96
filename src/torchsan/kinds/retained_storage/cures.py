"""Saves copies in place of views."""

from __future__ import annotations

from typing import Any

from torchsan.findings.formats.text import byte_size
from torchsan.syntax.code import Code
from torchsan.syntax.containers import Parts, call_on_parts
from torchsan.syntax.help import help_line
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import keyword_of
from torchsan.syntax.rewrites import Rewrite


def save_copies(code: Code, call: Any, parts: Parts) -> Rewrite:
    is_save = qualified_name(getattr(call, "func", None)) in ("torch.save", "torch.serialization.save")
    saved = next(iter(call.args), keyword_of(call, "obj")) if is_save else None
    changes = call_on_parts(code, saved, parts, "clone") if saved and parts else []
    return Rewrite("save a copy, which has only the view's elements", changes)


def save_help(code: Code, call: Any, parts: Parts) -> str:
    advice, changes = save_copies(code, call, parts)
    return help_line(advice, changes, code, call) if changes else CLONE_FIRST


def sizes_label(view_bytes: int, storage_bytes: int) -> str:
    return f"this writes {byte_size(storage_bytes)} for {byte_size(view_bytes)} of elements"


CLONE_FIRST = "`.clone()` each view before it is saved, so that it has a storage of its own"
