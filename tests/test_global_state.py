"""The fixture that every test runs under notices what a test leaves behind."""

import pytest
import torch
from support.global_state import changes, forget_live_saves, global_state, has_live_saves

import torchsan


@pytest.mark.parametrize(
    ("block", "name"),
    [
        (torch.no_grad, "grad mode"),
        (lambda: torch.device("meta"), "function modes"),
        (lambda: torch.nn.modules.module.register_module_forward_hook(print), "module hooks"),
        (torchsan.watch, "subscribers"),
        (torchsan.protect, "patches"),
    ],
)
def test_a_block_that_is_left_open_is_noticed(block, name):
    before = global_state()
    with block():
        assert name in changes(before, global_state())


def test_a_live_save_is_noticed_until_it_is_forgotten():
    with torchsan.protect():
        result = torch.ones(2, requires_grad=True).sin()
        assert has_live_saves()
        forget_live_saves()
        assert not has_live_saves()
    del result


def test_a_save_that_only_garbage_holds_is_no_leak():
    with torchsan.protect():
        cycle = [torch.ones(2, requires_grad=True).sin()]
        cycle.append(cycle)
        del cycle
        assert not has_live_saves()
