"""Changes to a program's names, imports and comments that keep what it does, and keep each statement on its line."""

import ast
import builtins
import collections
import functools
import io
import itertools
import re
import tokenize

import numpy as np
import torch

_ALIASES = {"torch": "th", "F": "fn", "nn": "layers_", "np": "onp", "copy": "cp", "time": "tm"}
_COMMENTS = ["warm up", "swarm", "benchmark", "on purpose", "sanity check", "dummy", "timing", "the best, kept"]


def with_comments(source):
    """Each statement ends in a comment that sounds like an excuse."""
    comments = itertools.cycle(_COMMENTS)
    ends = [token.start for token in _tokens(source) if token.type == tokenize.NEWLINE]
    return _replaced(source, [(line, column, column, f"  # {next(comments)}") for line, column in ends])


def with_import_aliases(source):
    """`import torch as th`, and likewise each other import."""
    nodes = list(ast.walk(ast.parse(source)))
    imports = [node for node in nodes if isinstance(node, ast.alias)]
    # `import a.b` binds `a`, and cannot bind it under another name.
    fixed = _words_in_code_strings(nodes) | {each.name.split(".")[0] for each in imports if "." in _bound_by(each)}
    aliases = {name: _ALIASES.get(name, f"imported_{at}") for at, name in enumerate(map(_bound_by, imports))}
    edits = []
    for node in nodes:
        if isinstance(node, ast.alias) and _bound_by(node).split(".")[0] not in fixed:
            new = f"{node.name} as {aliases[_bound_by(node)]}"
        elif isinstance(node, ast.Name) and node.id in aliases.keys() - fixed:
            new = aliases[node.id]
        else:
            continue
        edits.append((node.lineno, node.col_offset, node.end_col_offset, new))
    return _replaced(source, edits)


def with_names(source, words):
    """Each variable, function, class, argument and attribute that the program binds is named after one of the words."""
    nodes = list(ast.walk(ast.parse(source)))
    members = [node for each in nodes if isinstance(each, ast.ClassDef) for node in _members(each)]
    variables, attributes = _own_variables(nodes, members), _own_attributes(nodes, members)
    new_names = {name: f"{words[at % len(words)]}_{at}" for at, name in enumerate(sorted(variables | attributes))}
    member_names = {(node.lineno, _bound_by(node)) for node in members}
    import_lines = {node.lineno for node in nodes if isinstance(node, ast.alias)}
    foreign_keywords = _foreign_keywords(nodes)

    edits = []
    for before, token in itertools.pairwise(_tokens("\n" + source)):
        name, line, column = token.string, token.start[0] - 1, token.start[1]
        if token.type == tokenize.NAME and line not in import_lines and (line, column) not in foreign_keywords:
            is_attribute = before.string == "." or (line, name) in member_names
            if name in (attributes if is_attribute else variables):
                edits.append((line, column, token.end[1], new_names[name]))
    return _replaced(source, edits)


def _own_variables(nodes, members):
    bound = {_bound_by(node) for node in nodes if node not in members and not isinstance(node, ast.alias)}
    imported = {_bound_by(node) for node in nodes if isinstance(node, ast.alias)}
    return bound - {None, *imported, *vars(builtins), *_words_in_code_strings(nodes)}


def _own_attributes(nodes, members):
    bound = {_bound_by(node) for node in members}
    bound |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
    # A string may name an attribute, as in `register_buffer("mean", ...)` or a key of a state dict.
    spelt = {word for node in nodes if isinstance(node, ast.Constant) for word in re.findall(r"\w+", str(node.value))}
    return {name for name in bound - spelt - _words_in_code_strings(nodes) - _library_attributes() if name[:2] != "__"}


def _members(class_node):
    """The nodes that bind its methods and its class attributes."""
    for statement in class_node.body:
        nodes = [statement] if isinstance(statement, ast.FunctionDef) else ast.walk(statement)
        yield from filter(_bound_by, nodes)


def _bound_by(node):
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return name
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.ExceptHandler(name=name):
            return name
        case ast.alias():
            return node.asname or node.name
    return None


def _foreign_keywords(nodes):
    """Where a call names an argument of a function that the program does not define."""
    parameters = collections.defaultdict(set)
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            parameters[node.name] |= {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
    return {
        (keyword.lineno, keyword.col_offset)
        for call in nodes
        if isinstance(call, ast.Call)
        for keyword in call.keywords
        if keyword.arg not in parameters[ast.unparse(call.func).rpartition(".")[2]]
    }


def _words_in_code_strings(nodes):
    """Those in f-strings and in the arguments of `eval`, which renaming does not reach."""
    strings = [node for node in nodes if isinstance(node, ast.JoinedStr)]
    strings += [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "eval"]
    return {word for node in strings for word in re.findall(r"\w+", ast.unparse(node))}


@functools.cache
def _library_attributes():
    """Names that Python or PyTorch gives a meaning, such as `forward`, `weight` and `step`."""
    nn, weight = torch.nn, torch.nn.Parameter(torch.ones(1))
    owners = [list, dict, set, np, np.ndarray, torch, weight, nn, nn.functional, torch.autograd.Function]
    owners += [nn.Conv1d(1, 1, 1), nn.BatchNorm1d(1), nn.ReLU(), torch.optim.SGD([weight]), io.BytesIO]
    return {name for owner in owners for name in dir(owner)}


def _tokens(source):
    return tokenize.generate_tokens(io.StringIO(source).readline)


def _replaced(source, edits):
    lines = source.splitlines(keepends=True)
    for line, start, end, new in sorted(edits, reverse=True):
        lines[line - 1] = lines[line - 1][:start] + new + lines[line - 1][end:]
    return "".join(lines)
