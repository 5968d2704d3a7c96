"""Imports point up the list of layers and never in a circle. The layers before trace/ never import torch.

Only trace/ knows PyTorch's private names, and only kinds/ knows the kinds.
"""

import ast
from functools import cache
from pathlib import Path

import pytest
import torch

import torchsan
from torchsan.findings.registry import KINDS

ROOT = Path(torchsan.__file__).parent
LAYERS = ["regions", "source", "operators", "syntax", "findings", "flow", "lint", "trace", "undo", "checks"]
LAYERS += [
    "runner",
    "run",
    "fix",
    "kinds",
    "ops",
    "nn",
    "profiling",
    "plugins",
    "doctor",
    "cli",
    "__init__",
    "__main__",
]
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
    allowed = {"regions", "operators", "ops"} if layer == "ops" else set(LAYERS[: LAYERS.index(layer) + 1])
    for path in files_of(layer):
        for name in imports_of(path):
            if layer == "ops" and f"{name}.".startswith(f"{INTROSPECTION}."):
                continue
            package, _, rest = name.partition(".")
            assert package != "torch" or LAYERS.index(layer) >= LAYERS.index("trace"), f"{path} imports {name}"
            used = rest.partition(".")[0]
            assert package != "torchsan" or used not in LAYERS or used in allowed, f"{path} imports {name}"


def import_graph(root):
    """Each module of a package, with those that it imports anywhere, even under TYPE_CHECKING or in a function."""
    paths = {".".join(path.relative_to(root.parent).with_suffix("").parts): path for path in root.rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    graph = {}
    for name, path in paths.items():
        imported = {each if each in paths else each.rpartition(".")[0] for each in imports_of(path)}
        graph[name] = (imported & paths.keys()) - {name}
    return graph


def modules_in_circles(graph):
    """Those that import themselves by way of others."""

    def reached_from(start):
        reached = list(graph[start])
        for name in reached:
            reached += graph[name].difference(reached)
        return reached

    return {name for name in graph if name in reached_from(name)}


@pytest.mark.parametrize(
    ("closing", "is_circle"),
    [
        ("import os", False),
        ("import package.first", True),
        ("from package import first", True),
        ("if TYPE_CHECKING:\n    from package.first import Thing", True),
        ("def later():\n    from package.first import thing", True),
    ],
)
def test_the_search_for_circles(tmp_path, closing, is_circle):
    root = tmp_path / "package"
    (root / "second").mkdir(parents=True)
    (root / "outside.py").write_text("import package.first")
    (root / "first.py").write_text("from package.second import thing")
    (root / "second" / "__init__.py").write_text("from package.second import third")
    (root / "second" / "third.py").write_text(closing)
    circle = {"package.first", "package.second", "package.second.third"}
    assert modules_in_circles(import_graph(root)) == (circle if is_circle else set())


def test_no_imports_go_in_a_circle():
    assert modules_in_circles(import_graph(ROOT)) == set()


def kinds_named_in(path):
    """In strings and imports. A docstring or an error's message may name a kind as an example."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    examples = {node.value for node in nodes if isinstance(node, ast.Expr)}
    examples |= {each for node in nodes if isinstance(node, ast.Raise) for each in ast.walk(node)}
    texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in examples]
    texts += [name.replace("_", "-") for name in imports_of(path) if name.startswith("torchsan.kinds.")]
    return {kind for kind in KINDS for text in texts if kind in text}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("if finding.kind == 'lost-write': pass", {"lost-write"}),
        ("print(f'{count} of stale-graph')", {"stale-graph"}),
        ("from torchsan.kinds.view_write import KIND", {"view-write"}),
        ("'Such as lost-write.'  # or stale-graph", set()),
    ],
)
def test_the_scan_for_names_of_kinds(tmp_path, source, expected):
    path = tmp_path / "module.py"
    path.write_text(source)
    assert kinds_named_in(path) == expected


@pytest.mark.parametrize("layer", ["findings", "lint", "checks", "run", "fix"])
def test_the_engines_name_no_kind(layer):
    assert {str(path.relative_to(ROOT)): kinds for path in files_of(layer) if (kinds := kinds_named_in(path))} == {}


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
