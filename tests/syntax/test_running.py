"""The trees of a running program."""

import ast
import sys

import numpy
import torch

from torchsan.source.files import Source
from torchsan.syntax import running
from torchsan.syntax.imports import qualified_name
from torchsan.syntax.index import nodes_with


def test_a_cell_that_is_run_again_sees_the_imports_since(monkeypatch):
    tree = ast.parse("xp.zeros(3)")
    for cell, module in enumerate((numpy, torch), 1):
        monkeypatch.setitem(vars(sys.modules["__main__"]), "xp", module)
        running._code(Source("train.ipynb", "xp.zeros(3)", cell=cell), tree)
        assert list(nodes_with(tree, qualified_name, f"{module.__name__}.zeros")) == [tree.body[0].value.func]
