"""The program's code can write in the middle of a backward node, even without passing the function mode."""

import inspect

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import torchsan


def program(spoil_by, device):
    """`spoil_by` has `spoil` called in or after the backward of `sin`, and so before that of `exp`."""
    w = torch.zeros(3, device=device, requires_grad=True)
    saved = w.exp()
    later = (saved + 0).sin()

    def spoil(*_):
        saved.data.zero_()

    spoil_by(later, spoil)
    return inspect.getsourcelines(spoil)[1] + 1, torch.autograd.grad(later.sum(), w)[0]


def after_the_formula(later, spoil):
    later.grad_fn.register_hook(spoil)


def before_the_next_node(later, spoil):
    later.grad_fn.next_functions[0][0].register_prehook(spoil)


def after_a_hook_has_unpacked_a_save(later, spoil):
    node = later.grad_fn
    later.register_hook(lambda _: (node._saved_self, spoil())[1])


@pytest.mark.leaks_a_graph  # a hook that holds its own node
@pytest.mark.parametrize("spoil_by", [after_the_formula, before_the_next_node, after_a_hook_has_unpacked_a_save])
def test_a_hook_s_write_is_found_and_undone(spoil_by, device):
    with torchsan.watch() as report:
        line, gradient = program(spoil_by, device)
    assert gradient.tolist() == [0, 0, 0]
    assert [(each.kind, each.location.line) for each in report.findings] == [("untracked-write", line)]
    with torchsan.watch(), torchsan.protect():
        assert torch.equal(program(spoil_by, device)[1], program(lambda *_: None, device)[1])


def after_inference_mode(memory):
    with torch.inference_mode():
        memory.sum()
    memory.zero_()


def in_torchscript(memory):
    if not hasattr(torch.jit, "CompilationUnit"):
        pytest.skip("this PyTorch has no TorchScript")
    torch.jit.CompilationUnit("def clear(x):\n    x.zero_()\n").clear(memory)


class Dispatching(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return func(*(each.inner if isinstance(each, cls) else each for each in args), **(kwargs or {}))


def dispatching_ones(size):
    wrapper = torch.Tensor._make_wrapper_subclass(Dispatching, (size,))
    wrapper.inner = torch.ones(size)
    return wrapper


@pytest.mark.parametrize(
    ("write", "ones"),
    [(after_inference_mode, torch.ones), (in_torchscript, torch.ones), (torch.Tensor.zero_, dispatching_ones)],
)
def test_a_hook_s_write_is_found_however_it_is_made(write, ones):
    w = torch.zeros(3, requires_grad=True)

    def hook(*_):
        write(memory)

    with torchsan.watch() as report:
        saved = w.exp()
        later, memory = (saved + 0).sin(), saved.data
        later.grad_fn.register_hook(hook)
        later.backward(ones(3))
    assert (w.grad.tolist(), [each.kind for each in report.findings]) == ([0, 0, 0], ["untracked-write"])


def test_a_hook_s_write_is_found_in_a_backward_that_no_function_mode_sees():
    w = torch.zeros(3, requires_grad=True)

    def hook(*_):
        memory.zero_()

    with torchsan.watch() as report:
        saved = w.exp()
        later, memory = (saved + 0).sin(), saved.data
        later.grad_fn.register_hook(hook)
        with torch._C.DisableTorchFunction():
            later.backward(torch.ones(3))
    assert (w.grad.tolist(), [each.kind for each in report.findings]) == ([0, 0, 0], ["untracked-write"])


@pytest.mark.skipif(not hasattr(torch._C._autograd.SavedTensor, "data"), reason="this PyTorch cannot hand a save over")
@pytest.mark.parametrize("name", ["_raw_saved_self", "_raw_saved_other"])
def test_a_write_by_the_unpack_hook_of_one_save_is_found(name):
    w = torch.zeros(3, requires_grad=True)

    def unpack(tensor):
        memory.zero_()
        return tensor

    with torchsan.watch() as report:
        saved = w.exp()
        later, memory = (saved + 0) * (saved + 1), saved.data
        getattr(later.grad_fn, name).register_hooks(torch.Tensor.detach, unpack)
        later.sum().backward()
    assert (w.grad.tolist(), [each.kind for each in report.findings]) == ([0, 0, 0], ["untracked-write"])


def test_a_saved_gradient_that_backward_adds_to_is_found():
    w, v = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
    w.grad = torch.ones(3)
    with torchsan.watch() as report, pytest.raises(RuntimeError, match="inplace"):
        penalty = (v * w.grad).sum()
        line = inspect.currentframe().f_lineno + 1
        w.sin().sum().backward()
        penalty.backward()
    assert [(each.kind, each.location.line) for each in report.findings] == [("saved-overwritten", line)]


def test_a_dispatch_mode_s_write_inside_a_formula_is_found():
    w = torch.zeros(3, requires_grad=True)

    class Spoiling(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten.cos.default:
                memory.zero_()
            return func(*args, **(kwargs or {}))

    with torchsan.watch() as report:
        saved = w.exp()
        loss, memory = (saved + 0).sin().sum(), saved.data
        with Spoiling():
            loss.backward()
    assert (w.grad.tolist(), [each.kind for each in report.findings]) == ([0, 0, 0], ["untracked-write"])
