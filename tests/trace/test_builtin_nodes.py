"""PyTorch's own backward formulas run untraced under `watch`. No write of the program's goes untraced with them."""

import inspect

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import torchsan
from torchsan.trace import tracer, write_operators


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


def test_a_formula_s_own_writes_are_traced_only_under_protect(monkeypatch):
    if tracer.current().own_modes:
        pytest.skip("a dispatch mode sees every operator")
    names, original = [], write_operators.WritingOperator.counts_unwatched

    def counting(self, args, kwargs):
        names.append(self.name)
        return original(self, args, kwargs)

    def writes_in_backward(block):
        x, ones = torch.randn(4, 3, requires_grad=True), torch.ones(4)
        with block():
            largest = x.max(1).values  # whose backward scatters into zeros
            names.clear()
            largest.backward(ones)
            return list(names)

    monkeypatch.setattr(write_operators.WritingOperator, "counts_unwatched", counting)
    assert writes_in_backward(torchsan.protect) != writes_in_backward(torchsan.watch) == []
