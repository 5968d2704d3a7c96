"""Facts about PyTorch that the tracer rests on. A release that changes one should fail here, loudly."""

import ast
import inspect

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from torchsan.trace import listeners, private, tracer
from torchsan.trace.scope import Scope
from torchsan.trace.storage_records import record_of


def hooks(pack, unpack=lambda t: t):
    return torch.autograd.graph.saved_tensors_hooks(pack, unpack)


def test_hooks_turn_the_version_check_off():
    w = torch.zeros(1, requires_grad=True)
    with hooks(torch.Tensor.detach):
        w.exp().add_(1).backward()
    assert w.grad.item() == 2


def test_only_the_innermost_hooks_run():
    seen = []
    with hooks(lambda t: seen.append("outer")), hooks(lambda t: seen.append("inner")):
        torch.ones(1, requires_grad=True).exp()
    assert seen == ["inner"]


def test_func_transforms_refuse_hooks():
    with hooks(torch.Tensor.detach), pytest.raises(RuntimeError, match="saved tensor hooks"):
        torch.func.grad(torch.sin)(torch.tensor(1.0))


def test_a_result_is_saved_after_its_write_and_an_operand_before():
    h, seen = torch.tensor([-1.0, 3.0], requires_grad=True) * 1, []
    with hooks(lambda t: seen.append(t.tolist())):
        h.relu_().mul_(h)
    assert seen[0] == [0, 3]
    assert [0, 9] not in seen


def test_rrelu_saves_its_noise_before_filling_it():
    saved = []
    with hooks(lambda t: saved.append((t.detach(), t._version)) or t.detach()):
        noise = torch.zeros(3)
        torch.ops.aten.rrelu_with_noise(-torch.ones(3, requires_grad=True), noise, training=True)
    assert any(t.data_ptr() == noise.data_ptr() and version == noise._version for t, version in saved)
    assert noise.all()


def test_detach_shares_the_version_and_data_does_not():
    x = torch.ones(2)
    assert private.share_version(x, x.detach())
    assert private.share_version(x, x[1:])
    assert not private.share_version(x, x.data)
    assert x._version == 0


def test_writes_that_move_no_version():
    weight, mean = torch.ones(2, requires_grad=True), torch.zeros(2)
    weight.grad = torch.ones(2)
    torch.optim.Adam([weight], fused=True).step()
    F.batch_norm(torch.randn(3, 2), mean, torch.ones(2), training=True)
    assert (mean.any(), mean._version) == (True, 0)
    assert weight.max() < 1


def test_a_storage_object_lives_as_long_as_its_memory():
    x = torch.ones(2)
    x.untyped_storage().mark = 1
    storage, view = record_of(x).storage, x.data[1:].data
    assert private.tensors_on(storage()) == 2
    del x
    assert view.resize_(100).untyped_storage().mark == 1
    del view
    assert storage() is None


def test_memory_that_numpy_can_reach_is_not_resizable():
    x = torch.ones(2)
    assert x.untyped_storage().resizable()
    x.numpy()
    assert not x.untyped_storage().resizable()
    assert not torch.from_numpy(np.ones(2)).untyped_storage().resizable()


def test_a_function_hands_a_mode_its_arguments_under_their_own_names():
    """A forgotten argument is restored by name from the caller's frame, which is right only if none is renamed."""
    for function in ast.walk(ast.parse(inspect.getsource(F))):
        for call in ast.walk(function) if isinstance(function, ast.FunctionDef) else ():
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "handle_torch_function":
                parameters = [each.arg for each in function.args.args + function.args.kwonlyargs]
                assert {each.arg for each in call.keywords} <= {*parameters, None}, function.name


class Recorder(listeners.Listener):
    def __init__(self):
        self.operations = []

    def before_any_write(self, write):
        self.operations.append(write.operation)


def test_writes_are_traced_before_they_happen_and_only_while_it_is_on():
    recorder, scope, x = Recorder(), Scope(), torch.zeros(2)
    recorder.subscribe()
    scope.open()
    try:
        x.relu().sin()
        assert "relu" not in recorder.operations
        x.add_(x)
        with tracer.current().untraced():
            x.neg_()
    finally:
        scope.close()
        x.zero_()
        recorder.unsubscribe()
    assert recorder.operations[-1] == "add_"


def test_a_storage_with_a_record_or_an_alias_is_never_taken_for_scratch_space():
    recorded, aliased = torch.ones(2), torch.ones(2)
    record_of(recorded)
    assert not private.is_untouched(recorded)
    assert not private.is_untouched(aliased.data)
    assert not private.is_untouched(torch.eye(2).to_sparse())
