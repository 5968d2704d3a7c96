"""Each column holds on the installed PyTorch.

The arguments are not the generator's, and neither is the method: a tensor counts as saved if backward refuses to run
after a write to it, and as shared if the addresses say so.
"""

import inspect
import os
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import pytest
import torch
from support.operator_table.measure_layers import build, inputs_for, parameters_of
from support.operator_table.names import NAMESPACES

from torchsan.operators import Elements, Result, Write, layers, operator, operators
from torchsan.operators.spellings import AUGMENTED, REFLECTED, SPECIAL_METHODS

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def matrix():
    return torch.rand(3, 3) * 0.8 + 0.1


def indices():
    return torch.tensor([2, 0, 1])


ARGUMENTS = [
    lambda: [matrix()],
    lambda: [matrix(), matrix()],
    lambda: [matrix(), matrix(), matrix()],
    lambda: [matrix(), 1],
    lambda: [matrix(), 0, 1],
    lambda: [matrix(), (3, 3)],
    lambda: [[matrix(), matrix()]],
    lambda: [matrix(), indices()],
    lambda: [matrix(), 0, indices()],
    lambda: [matrix(), 0, indices(), matrix()],
    lambda: [matrix(), 0, indices().repeat(3, 1)],
    lambda: [matrix(), 0, indices().repeat(3, 1), matrix()],
    lambda: [matrix(), matrix() > 0.5, 2.0],
    lambda: [matrix() > 0.5, matrix(), matrix()],
    lambda: [torch.rand(1, 2, 4, 4), 2],
    lambda: [torch.rand(1, 2, 4, 4), torch.rand(2, 2, 3, 3)],
]


def find(name, namespaces, row):
    """The function of this name in the installed PyTorch, if there is one."""
    for namespace in sorted(set(namespaces) - set(row.reordered_in), key=lambda each: (each != "F", each == "Tensor")):
        found = getattr(NAMESPACES[namespace], name.removeprefix(f"{namespace}_"), None)
        if found is not None:
            return found if callable(found) else found.__get__
    return None


def accepted(function, makers=ARGUMENTS):
    """Those of the makers whose arguments the function takes."""
    for make in makers:
        try:
            function(*make())
        except Exception:
            continue
        yield make


def sets_inplace(row, args):
    return row.inplace_position is not None and len(args) > row.inplace_position


@cache
def calls():
    """Only operators that were measured are called: the others may not check their arguments."""
    rows = [row for row in operators() if row.result not in (None, Result.NO_TENSOR)]
    found = [(row, function) for row in rows if (function := find(row.name, row.namespaces, row))]
    cases = [(row, function, make) for row, function in found for make in accepted(function)]
    return [(row, function, make) for row, function, make in cases if not sets_inplace(row, make())]


@cache
def in_place_calls():
    found = []
    for row in operators():
        if row.has_twin and row.result:
            function = find(f"{row.name}_", row.in_place_namespaces, row)
        elif row.inplace_position is not None:
            function = partial(getattr(torch.nn.functional, row.name), inplace=True)
        else:
            continue
        makers = [make for each, _, make in calls() if each is row]
        found += [(row, function, make) for make in accepted(function, makers)]
    return found


@cache
def layer_calls():
    found = []
    for row in layers():
        if row.result and (cls := getattr(torch.nn, row.name, None)):
            for args in inputs_for(cls):
                module, make = build(cls), partial(lambda args: [each.clone() for each in args], args)
                found += [(row, module, make) for make in accepted(module, [make])]
    return found


def tensors(value):
    if isinstance(value, tuple | list):
        return [tensor for each in value for tensor in tensors(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def address(tensor):
    return tensor.untyped_storage().data_ptr()


def failing(cases, holds, at_least):
    """The names of the rows for which it does not hold. `holds` returns None where the row says nothing."""
    verdicts = [(row.name, holds(row, function, make)) for row, function, make in cases]
    assert len({name for name, verdict in verdicts if verdict is not None}) >= at_least
    return sorted({name for name, verdict in verdicts if verdict is not None and not verdict})


def result_holds(row, function, make):
    args = make()
    result = function(*args)
    if row.returns_tuple and not isinstance(result, tuple | list):
        return False
    outputs = [each for each in tensors(result) if each.layout is torch.strided and each.numel()]
    given = [address(each) for each in tensors(args)]
    match row.result:
        case Result.NEW:
            return bool(tensors(result)) and all(address(each) not in given for each in outputs)
        case Result.VIEW:
            return all(address(each) == given[0] for each in outputs)
        case Result.INPUT:
            return result is args[0]
    return None


def test_results():
    assert failing(calls(), result_holds, 400) == []


def test_results_of_layers():
    assert failing(layer_calls(), result_holds, 100) == []


def test_what_gives_no_tensor_and_ignores_the_elements():
    def holds(row, function, make):
        result = function(*make())
        return not tensors(result) and result == function(torch.full((3, 3), torch.nan))

    rows = [row for row in operators() if row.result is Result.NO_TENSOR and row.elements is Elements.IGNORED]
    found = [(row, find(row.name, row.namespaces, row)) for row in rows if row.name != "__hash__"]
    cases = [(row, function, make) for row, function in found for make in accepted(function, ARGUMENTS[:1])]
    assert failing(cases, holds, 30) == []


def test_dtypes():
    def holds(row, function, make):
        return row.dtype and function(*make()).dtype is getattr(torch, row.dtype)

    assert failing(calls(), holds, 40) == []


def test_a_conversion_returns_its_input_unless_the_dtype_changes():
    def holds(row, function, make):
        if not (row.is_conversion and row.dtype):
            return None
        same, other = torch.ones(2, dtype=getattr(torch, row.dtype)), torch.ones(2, dtype=torch.uint16)
        return function(same) is same and address(function(other)) != address(other)

    assert failing(calls(), holds, 12) == []


def test_elements():
    def holds(row, function, make):
        args = make()
        if row.elements is Elements.IGNORED and "empty" not in row.name and not row.may_be_random:
            before = function(*args)
            args[0].fill_(torch.nan)
            return torch.equal(function(*args), before)
        if row.elements is Elements.MOVED:
            results = [each for each in tensors(function(*args)) if each.dtype is torch.float32]
            known = torch.cat([torch.arange(3.0), *(each.flatten() for each in tensors(args))])
            return all(torch.isin(each, known).all() for each in results)
        return None

    assert failing(calls(), holds, 80) == []


def test_pointwise_operators_commute_with_transposing():
    def holds(row, function, make):
        args = make()
        if not row.is_pointwise or row.may_be_random or any(each.shape != (3, 3) for each in tensors(args)):
            return None
        turned = function(*(each.T if torch.is_tensor(each) else each for each in args))
        pairs = zip(tensors(function(*args)), tensors(turned), strict=True)
        return all(torch.allclose(first.T, second, atol=1e-5, equal_nan=True) for first, second in pairs)

    assert failing(calls(), holds, 100) == []


def test_only_random_operators_draw():
    def holds(row, function, make):
        args = make()
        state = torch.get_rng_state()
        function(*args)
        return row.may_be_random or torch.equal(state, torch.get_rng_state())

    assert failing(calls(), holds, 400) == []


def test_indices():
    def holds(row, function, make):
        def with_index(dtype):
            args = make()
            args[row.index_position] = args[row.index_position].to(getattr(torch, dtype))
            return args

        if (
            row.index_position is None
            or len(make()) <= max(row.index_position, 1)
            or not torch.is_tensor(make()[row.index_position])
        ):
            return None
        refused = {"bool", "uint8", "int32", "int64", "float32"} - set(row.index_dtypes)
        return not list(accepted(function, [partial(with_index, dtype) for dtype in refused]))

    assert failing(calls(), holds, 8) == []


def test_the_position_of_inplace():
    for row in operators():
        if row.inplace_position is not None:
            parameters = inspect.signature(getattr(torch.nn.functional, row.name)).parameters
            assert list(parameters)[row.inplace_position] == "inplace"
    for row in layers():
        if cls := getattr(torch.nn, row.name, None):
            assert (row.inplace_position is not None) == ("inplace" in parameters_of(cls))
            if row.inplace_position is not None:
                assert cls(*[0.25, 0.5][: row.inplace_position], True).inplace is True


def test_twins_give_the_same_values():
    def holds(row, function, make):
        if row.may_be_random:
            return None
        args = make()
        expected = find(row.name, row.namespaces, row)(*args).clone()
        version = args[0]._version
        function(*args)
        is_written = row.write is Write.METADATA or args[0]._version > version
        return is_written and torch.allclose(args[0].double(), expected.double(), atol=1e-5, equal_nan=True)

    assert failing(in_place_calls(), holds, 120) == []


def test_fills_and_changes_of_metadata():
    def holds(row, function, make):
        target, *rest = make()
        memory = target.view(-1)
        if row.write is Write.FILL:
            function(target.fill_(torch.nan), *rest)
            return not target.isnan().any()
        before = memory.clone()
        function(target, *rest)
        return torch.equal(memory, before)

    cases = []
    for row in operators():
        if row.write in (Write.FILL, Write.METADATA) and "sparse_resize" not in row.name:
            function = find(row.name + "_" if row.has_twin else row.name, row.in_place_namespaces, row)
            cases += [(row, function, make) for make in accepted(function, [*ARGUMENTS[:2], *ARGUMENTS[3:6]])]
    assert failing(cases, holds, 25) == []


def run_with_grad(function, args, when, *, in_place=False):
    """The operands after a call in which only `when` requires grad, or None if there can be no such call."""
    operands = dict(enumerate(args))
    if isinstance(function, torch.nn.Module):
        operands["weight"] = next(function.requires_grad_(False).parameters(), None)
    wanted = tensors(operands.get(when))
    if not wanted or not wanted[0].is_floating_point():
        return None
    for tensor in wanted:
        tensor.requires_grad_()
    try:
        result = function(args[0].clone(), *args[1:]) if in_place else function(*args)
    except RuntimeError:  # some arguments must not require grad
        return None
    return operands | {"result": tensors(result)[0]}


def autograd_holds(row, function, make, *, in_place=False):
    verdicts = []
    for when in row.differentiable:
        if operands := run_with_grad(function, make(), when, in_place=in_place):
            verdicts.append(operands["result"].requires_grad)
    for what, when in row.saves_in_place if in_place else row.saves + row.saves_if_contiguous:
        operands = run_with_grad(function, make(), when, in_place=in_place)
        if operands and torch.is_tensor(operands.get(what)):
            loss = operands["result"].real.sum()
            with torch.no_grad():
                operands[what].mul_(True)
            try:
                loss.backward()
                verdicts.append(False)
            except RuntimeError as error:
                verdicts.append("modified by an inplace operation" in str(error) or "not implemented" in str(error))
    return all(verdicts) if verdicts else None


def test_gradients_and_saves():
    assert failing(calls(), autograd_holds, 300) == []


def test_gradients_and_saves_in_place():
    assert failing(in_place_calls(), partial(autograd_holds, in_place=True), 100) == []


@pytest.mark.parametrize("is_training", [True, False])
def test_gradients_and_saves_of_layers(is_training):
    cases = [(row, module.train(is_training), make) for row, module, make in layer_calls()]
    assert failing(cases, autograd_holds, 100) == []


def test_a_layer_has_its_weights_and_calls_its_function():
    def holds(row, module, make):
        args = make()
        with Names() as mode:
            module(*args)
        calls_it = row.function is None or row.function in [operator(name).name for name in mode.names]
        return calls_it and row.has_weights == bool(list(module.parameters()))

    class Names(torch.overrides.TorchFunctionMode):
        names = ()

        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.names += (function.__name__,)
            return function(*args, **kwargs or {})

    assert failing(layer_calls(), holds, 100) == []
    assert [row.name for row in layers() if row.function and not operator(row.function).namespaces] == []


@pytest.mark.parametrize("special", [name for name in SPECIAL_METHODS if hasattr(torch.Tensor, name)])
def test_special_methods(special):
    name = operator(special).name
    args = [torch.tensor([[5, 2], [3, 7]]), torch.tensor([[1, 2], [4, 3]])]
    if name == "div":
        args = [each.float() for each in args]
    if name in ("abs", "neg", "positive", "bitwise_not"):
        del args[1]
    expected = getattr(torch, name)(*(args[::-1] if special in REFLECTED else args))
    torch.testing.assert_close(getattr(torch.Tensor, special)(*args), expected)
    assert (args[0]._version > 0) == (special in AUGMENTED)


@pytest.mark.exhaustive
def test_pytorchs_own_samples_contradict_no_fact(tmp_path):
    tests = Path(__file__).parents[1]
    command = [sys.executable, "-m", "support.operator_table", "--into", tmp_path]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(tests)})
    for file, rows in (("operators.txt", operators()), ("layers.txt", layers())):
        lines = [line.split() for line in (tmp_path / file).read_text().splitlines()]
        measured = {name: dict(fact.partition("=")[::2] for fact in facts) for name, *facts in lines}
        for row in rows:
            facts = measured.get(row.name, {})
            if "result" in facts and row.result not in (None, Result.VIEW_OR_COPY):
                assert facts["result"] == row.result.value or (facts["result"], row.result) == ("input", Result.VIEW)
            if "differentiable" in facts:
                saves = facts.get("saves", "").split(",")
                if row.name == "native_group_norm":  # older releases refuse an input that is not contiguous
                    saves += facts.get("saves_if_contiguous", "").split(",")
                assert {f"{what}:{when}" for what, when in row.saves} <= set(saves), row
