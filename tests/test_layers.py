"""Imports point up the list of layers, the first four never import torch, and only trace/ knows its private names."""

import ast
from functools import cache
from pathlib import Path

import pytest
import torch

import torchsan

ROOT = Path(torchsan.__file__).parent
LAYERS = ["regions", "source", "syntax", "findings", "lint", "trace", "undo", "checks", "runner", "run", "fix", "kinds"]
LAYERS += ["ops", "nn"]
LAYERS += ["profiling", "plugins", "doctor", "cli", "__init__", "__main__"]
INTROSPECTION = "torchsan.trace.introspection"


def files_of(layer):
    paths = [*ROOT.glob(f"{layer}.py"), *ROOT.glob(f"{layer}/**/*.py")]
    assert paths
    return paths


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_up(layer):
    allowed = {"regions", "ops"} if layer == "ops" else set(LAYERS[: LAYERS.index(layer) + 1])
    for path in files_of(layer):
        for name in imports_of(path):
            if layer == "ops" and f"{name}.".startswith(f"{INTROSPECTION}."):
                continue
            package, _, rest = name.partition(".")
            assert package != "torch" or LAYERS.index(layer) >= LAYERS.index("trace"), f"{path} imports {name}"
            used = rest.partition(".")[0]
            assert package != "torchsan" or used not in LAYERS or used in allowed, f"{path} imports {name}"


def test_every_module_belongs_to_a_layer_and_none_hides_a_public_function():
    modules = {path.stem for path in ROOT.iterdir() if path.suffix == ".py" or (path / "__init__.py").exists()}
    assert modules == set(LAYERS)
    assert modules & set(torchsan.__all__) == {"nn"}


def test_introspection_imports_nothing_of_ours_so_the_operations_need_no_tracer():
    assert [name for name in imports_of(ROOT / "trace" / "introspection.py") if name.startswith("torchsan")] == []


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_"


@cache
def private_attributes():
    """Those of PyTorch's main modules and objects."""
    x = torch.ones(1, requires_grad=True)
    owners = [torch, torch.autograd, torch.autograd.forward_ad, torch.autograd.Variable, torch.compiler, x]
    owners += [x.untyped_storage(), torch.TypedStorage, torch.nn.Module(), (x * x).grad_fn, x.exp().grad_fn]
    owners += [torch.autograd.Function, torch.optim.Optimizer]
    return {name for owner in owners for name in dir(owner) if is_private(name)}


def is_private_path(dotted):
    first, *rest = dotted.split(".")
    return first == "torch" and any(map(is_private, rest))


def private_names_in(path):
    """Imported, used as an attribute, or spelt in a string. A name that the file defines for itself is its own."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            own.add(node.attr)
        elif isinstance(node, ast.ClassDef):
            own.update(ast.unparse(each.target) for each in node.body if isinstance(each, ast.AnnAssign))
    found, texts = set(filter(is_private_path, imports_of(path))), set()
    for node in nodes:
        if isinstance(node, ast.Attribute):
            if is_private_path(ast.unparse(node)) or node.attr in private_attributes() - own:
                found.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.add(node.value)
    return found | set(filter(is_private_path, texts)) | (texts & private_attributes())


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from torch._C import Graph", {"torch._C.Graph"}),
        ("import torch.utils._pytree", {"torch.utils._pytree"}),
        ("torch.nn.functional._pad", {"_pad"}),
        ("x._version, storage._cdata, node._sequence_nr()", {"_version", "_cdata", "_sequence_nr"}),
        ("self._buffers", {"_buffers"}),
        ("getattr(x, '_base'), import_module('torch._dynamo')", {"_base", "torch._dynamo"}),
        ("self._version = 1; self._version, row._replace(), torch.__version__", set()),
    ],
)
def test_the_scan_for_private_names(tmp_path, source, expected):
    path = tmp_path / "module.py"
    path.write_text(source)
    assert private_names_in(path) == expected


@pytest.mark.parametrize("layer", [layer for layer in LAYERS if layer != "trace"])
def test_only_trace_knows_private_names(layer):
    assert {str(path.relative_to(ROOT)): names for path in files_of(layer) if (names := private_names_in(path))} == {}
