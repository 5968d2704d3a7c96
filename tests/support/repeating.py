"""Makes a long program of a short one, by repeating its body."""

import ast
import json
import textwrap

LAYOUTS = ("module", "function", "loop", "functions", "notebook")


def write_repeated(folder, source, count, layout, *, renames):
    """Write the program, and give its path. With `renames`, each repetition has variables of its own."""
    imports = [ast.unparse(each) for each in ast.parse(source).body if _is_import(each)]
    bodies = [_body(source, f"_{number}" if renames else "") for number in range(count)]
    path = folder / f"repeated_{count}.{'ipynb' if layout == 'notebook' else 'py'}"
    if layout == "notebook":
        cells = [{"cell_type": "code", "source": each} for each in ("\n".join(imports), *bodies)]
        path.write_text(json.dumps({"cells": cells}))
        return path
    indented = [textwrap.indent(each, "    ") for each in bodies]
    parts = {
        "module": bodies,
        "function": ["def main():", *indented, "main()"],
        "loop": ["for repetition in range(3):", *indented],
        "functions": [f"def part_{number}():\n{body}\npart_{number}()" for number, body in enumerate(indented)],
    }
    path.write_text("\n".join([*imports, *parts[layout], ""]))
    return path


def _is_import(statement):
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _body(source, suffix):
    tree = ast.parse(source)
    tree.body = [each for each in tree.body if not _is_import(each)]
    nodes = list(ast.walk(tree))
    definitions = [each for each in tree.body if isinstance(each, ast.FunctionDef | ast.ClassDef)]
    names = [each for each in nodes if isinstance(each, ast.Name)]
    own = {each.id for each in names if isinstance(each.ctx, ast.Store)} | {each.name for each in definitions}
    own -= {each.arg for each in nodes if isinstance(each, ast.arg)}  # a call may name these
    for each in names:
        each.id += suffix * (each.id in own)
    for each in definitions:
        each.name += suffix * (each.name in own)
    for each in nodes:
        if isinstance(each, ast.Global | ast.Nonlocal):
            each.names = [name + suffix * (name in own) for name in each.names]
    return ast.unparse(tree)
