"""The user's own code, and lines to write in its place."""

import ast

from torchsan.lint import tables
from torchsan.lint.values import AstNode, ProgramPoint

SYMBOLS: dict[type[ast.AST], str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}


def text(point: ProgramPoint, node: AstNode | None = None) -> str:
    """The source at this point, or of another node beside it, on one line."""
    node = node or point.node
    return point.source.text_of(node) if node.lineno == node.end_lineno else ast.unparse(node).partition("\n")[0]


def operand(point: ProgramPoint, node: AstNode | None = None) -> str:
    """The same, fit to be followed by `.method()`."""
    node = node or point.node
    is_atom = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.Constant | ast.List)
    return text(point, node) if is_atom else f"({text(point, node)})"


def arguments(point: ProgramPoint, call: ast.Call) -> str:
    named = [
        f"{word.arg}={text(point, word.value)}" if word.arg else f"**{text(point, word.value)}"
        for word in call.keywords
    ]
    return ", ".join([*(text(point, argument) for argument in call.args), *named])


def out_of_place(point: ProgramPoint) -> str | None:
    """The write as a statement that makes a new tensor, where it has such a form."""
    node = point.node
    if isinstance(node, ast.AugAssign) and not isinstance(node.target, ast.Subscript) and type(node.op) in SYMBOLS:
        target = text(point, node.target)
        return f"{target} = {target} {SYMBOLS[type(node.op)]} {operand(point, node.value)}"
    if not isinstance(node, ast.Call):
        return None
    if "inplace=True" in text(point):
        return text(point).replace("inplace=True", "inplace=False")
    if isinstance(node.func, ast.Attribute) and node.func.attr[:-1] in tables.TWINS and node.func.attr[-1] == "_":
        receiver = node.func.value
        call = f"{operand(point, receiver)}.{node.func.attr[:-1]}({arguments(point, node)})"
        if not (isinstance(point.statement, ast.Expr) and point.statement.value is node):
            return call
        if isinstance(receiver, ast.Name | ast.Attribute) and text(point, receiver) not in ("torch", "F"):
            return f"{text(point, receiver)} = {call}"
    return None


def new_tensor_advice(point: ProgramPoint) -> str:
    rewritten = out_of_place(point)
    return f"make a new tensor: `{rewritten}`" if rewritten else "write to a `.clone()` of it"
