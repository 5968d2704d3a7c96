"""Names are resolved by imports and scopes, and never by their spelling."""

import ast
import operator

import pytest
import torch

from torchsan.source.files import Source
from torchsan.syntax.code import Code, LazyCodes
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.nodes import start_of
from torchsan.syntax.operands import operands_of


def last_call(code):
    return max((each for each in ast.walk(code.tree) if isinstance(each, ast.Call)), key=start_of)


@pytest.mark.parametrize(
    ("imports", "spelling"),
    [
        ("import torch as th", "th.clamp"),
        ("from torch import clamp as limit", "limit"),
        ("import torch.nn.functional as G", "G.relu"),
        ("import torch.nn.functional", "torch.nn.functional.relu"),
        ("from torch import nn", "nn.init.zeros_"),
        ("try: import torch\nexcept ImportError: torch = None", "torch.add"),
    ],
)
def test_the_name_leads_to_the_object_that_python_finds(imports, spelling):
    names = {}
    exec(imports, names)
    name = qualified_name(last_call(Code(Source("a.py", f"{imports}\ndef f(): {spelling}()"))).func)
    assert operator.attrgetter(name.removeprefix("torch."))(torch) is eval(spelling, names)


@pytest.mark.parametrize(
    ("text", "name", "operands"),
    [
        ("from time import perf_counter as now\nnow()", "time.perf_counter", []),
        ("def f():\n import torch as t\n t.add(x)", "torch.add", ["x"]),
        ("def f():\n import torch as t\ndef g():\n t.add(x)", None, ["t", "x"]),
        ("import torch.nn.functional as F\ndef f(F):\n F.add(x)", None, ["F", "x"]),
        ("dist = a - b\ndist.clamp_(x)", None, ["dist", "x"]),
        ("self.init.add_(x)", None, ["self.init", "x"]),
        ("from .config import weights\nweights.add_(x)", ".config.weights.add_", ["weights", "x"]),
        ("import config\nconfig.weights.add_(x)", "config.weights.add_", ["config.weights", "x"]),
        ("import lib.ops\nlib.ops.add_(x)", "lib.ops.add_", ["x"]),
        ("import torch\ntorch.Tensor.add_(x, y)", "torch.Tensor.add_", ["x", "y"]),
        ("from fastai.vision.all import *\nF.relu(x)", "torch.nn.functional.relu", ["x"]),
    ],
)
def test_modules_are_told_from_tensors(text, name, operands):
    call = last_call(Code(Source("a.py", text)))
    assert (qualified_name(call.func), list(map(ast.unparse, operands_of(call)))) == (name, operands)


def test_an_import_in_another_cell_counts_and_nothing_is_linked_until_asked():
    sources = [Source("a.ipynb", "import torch as th", cell=1), Source("a.ipynb", "th.add(x)", cell=2)]
    cells = [(each, each.parse()) for each in sources]
    codes = LazyCodes(cells)
    assert not hasattr(cells[1][1].body[0], "parent")
    assert qualified_name(last_call(codes.of(sources[1])).func) == "torch.add"
    assert codes.of(sources[1]).module("torch") == ("th", [])
