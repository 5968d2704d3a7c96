"""Runs the body of a cell magic so that its lines have the numbers that the notebook shows."""

import ast
from itertools import takewhile
from typing import Any


def run_body(shell: Any, magic: str, body: str) -> object:
    """Run the lines under `%%magic` in the user's namespace, and give the value of the last, as a cell does."""
    __tracebackhide__ = True
    blank = sum(1 for _ in takewhile(str.isspace, body.splitlines(keepends=True)))  # IPython drops these
    source = f"# %%{magic}\n" + "\n" * blank + shell.transform_cell(body)
    running = shell.displayhook.exec_result
    number = running.execution_count if running else shell.execution_count
    name = shell.compile.cache(source, number, raw_code=f"%%{magic}\n{body}")
    statements = shell.transform_ast(shell.compile.ast_parse(source, filename=name)).body
    last = statements.pop() if statements and isinstance(statements[-1], ast.Expr) else None
    # One at a time, as IPython does and as `executing` expects; but all before any runs, to meet syntax errors first.
    codes = [shell.compile(ast.Module([statement], []), name, "exec") for statement in statements]
    if last is not None:
        codes.append(shell.compile(ast.Expression(last.value), name, "eval"))
    value = None
    for code in codes:
        value = eval(code, shell.user_global_ns, shell.user_ns)
    return None if shell.displayhook.semicolon_at_end_of_expression(source) else value
