"""Reads operators.txt and layers.txt. A row is parsed only when it is asked for."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

from torchsan.operators.rows import Elements, Layer, Operator, Option, Result, Save, Write
from torchsan.operators.spellings import AUGMENTED, OTHER_SPELLINGS


def operator(name: str) -> Operator:
    """The row of `add` for "add", "add_", "__iadd__" and "__radd__". An unknown name gets a row without facts.

    "linalg.norm" may also be spelt "linalg_norm", as it is at run time, and so may the names in special and fft.
    """
    rows = _lines("operators.txt")
    plain = OTHER_SPELLINGS.get(name) or name.replace(".", "_")
    if plain in rows:
        return _operator(plain)
    if plain.endswith("_") and plain[:-1] in rows and _operator(plain[:-1]).has_twin:
        return _operator(plain[:-1])
    return Operator(name)


def plain_name(name: str) -> str:
    """An operator's name for a message: "add" for "add_", "__iadd__" and "__radd__", and "zero" for "zero_"."""
    return operator(name).name.strip("_")


def is_tensor_method(name: str) -> bool:
    """Whether tensors have a method or property of this name, in some release."""
    row = operator(name)
    return "Tensor" in (row.in_place_namespaces if is_in_place(name) else row.namespaces)


def layer(name: str) -> Layer | None:
    """The row of `torch.nn.<name>`, or None if no such layer is known."""
    return _layer(name) if name in _lines("layers.txt") else None


def is_in_place(name: str) -> bool:
    """Whether this spelling is known to change its first argument, as "add_", "__iadd__" and "__setitem__" do."""
    if name.endswith("__"):
        return name in AUGMENTED or name == "__setitem__"
    return name.endswith("_") and operator(name).write is not None


def operators() -> list[Operator]:
    """Every row."""
    return [_operator(name) for name in _lines("operators.txt")]


def layers() -> list[Layer]:
    """Every row."""
    return [_layer(name) for name in _lines("layers.txt")]


def out_of_place_names(holds: Callable[[Operator], object]) -> frozenset[str]:
    """Every out-of-place spelling of the operators for which this holds, such as "add", "__add__" and "__radd__"."""
    names = {row.name for row in operators() if row.namespaces and holds(row)}
    special = {each for each, name in OTHER_SPELLINGS.items() if name in names and each not in AUGMENTED}
    return frozenset(names | special)


def in_place_names(holds: Callable[[Operator], object]) -> frozenset[str]:
    """Every in-place spelling of the operators for which this holds, such as "add_" and "__iadd__"."""
    rows = [row for row in operators() if row.in_place_namespaces and holds(row)]
    names = {f"{row.name}_" if row.has_twin else row.name for row in rows}
    return frozenset(names | {each for each, name in AUGMENTED.items() if f"{name}_" in names})


@cache
def _lines(file: str) -> dict[str, str]:
    with open(os.path.join(os.path.dirname(__file__), file), encoding="utf-8") as lines:
        parts = [line.rstrip().partition(" ") for line in lines if not line.startswith("#")]
    return {name: facts for name, _, facts in parts}


@cache
def _operator(name: str) -> Operator:
    return Operator(name, **_parse(_lines("operators.txt")[name]))


@cache
def _layer(name: str) -> Layer:
    return Layer(name, **_parse(_lines("layers.txt")[name]))


def _parse(line: str) -> dict[str, Any]:
    """A fact is written as `column=value`, or as a bare `column` that is true."""
    facts = [fact.partition("=") for fact in line.split()]
    return {column: _parse_value(column, text) if text else True for column, _, text in facts}


@cache
def _parse_value(column: str, text: str) -> object:
    if column in _SINGLE:
        return _SINGLE[column](text)
    return tuple(map(_LISTED[column], text.split(",")))


def _operand(text: str) -> Any:
    return int(text) if text.isdigit() else text


def _save(text: str) -> Save:
    what, _, when = text.partition(":")
    return Save(_operand(what), _operand(when))


def _option(text: str) -> Option:
    name, _, position = text.partition(":")
    return Option(name, int(position) if position else None)


_SINGLE: dict[str, Callable[[str], object]] = {
    "result": Result,
    "elements": Elements,
    "write": Write,
    **dict.fromkeys(["dtype", "function"], str),
    **dict.fromkeys(["index_position", "inplace_position"], int),
}
_LISTED: dict[str, Callable[[str], object]] = {
    "differentiable": _operand,
    "unless": _option,
    **dict.fromkeys(["namespaces", "in_place_namespaces", "reordered_in", "index_dtypes"], str),
    **dict.fromkeys(["saves", "saves_if_contiguous", "may_save", "saves_in_place"], _save),
}
