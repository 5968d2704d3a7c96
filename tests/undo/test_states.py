"""The life cycle of a save: which type is made, and which state each event leaves it in."""

import pytest
import torch

import torchsan
from torchsan.trace.storage_records import record_of
from torchsan.undo.save import DelegatedSave, ProtectedSave, State, WatchedSave


def saves_of(tensor):
    return list(record_of(tensor).guard().live())


def write_one_row(x):
    x[0] += 1


def write_all(x):
    x += 1


def write_all_through_data(x):
    x.data.add_(1)


def free(x):
    x.untyped_storage().resize_(0)


@pytest.mark.parametrize(
    ("context", "event", "kind", "state"),
    [
        (torchsan.protect, torch.sum, ProtectedSave, State.UNMODIFIED),
        (torchsan.protect, write_one_row, ProtectedSave, State.JOURNALED),
        (torchsan.protect, write_all, ProtectedSave, State.COPIED),
        (torchsan.protect, lambda x: x.numpy(), ProtectedSave, State.COPIED),
        (torchsan.protect, free, ProtectedSave, State.FINGERPRINTED),
        (torchsan.watch, torch.sum, WatchedSave, State.UNMODIFIED),
        (torchsan.watch, write_all, WatchedSave, State.UNTRACKED),
        (torchsan.watch, write_all_through_data, WatchedSave, State.COPIED),
    ],
)
def test_the_state_after_an_event(context, event, kind, state):
    x, w = torch.zeros(64, 256), torch.ones(256, requires_grad=True)
    with context():
        result = x * w
        [save] = saves_of(x)
        event(x)
        assert (type(save), save.state) == (kind, state)
        del result, save


def test_a_missed_write_loses_a_protected_save():
    x, w = torch.zeros(4), torch.ones(4, requires_grad=True)
    with torchsan.protect():
        result = x * w
        [save] = saves_of(x)
        torch.autograd.graph.increment_version(x)
    assert save.state is State.LOST
    with pytest.raises(RuntimeError, match="did not see"):
        result.sum().backward()


def test_the_programs_own_hooks_keep_the_values_under_protect():
    x, w = torch.zeros(4), torch.ones(4, requires_grad=True)
    with torchsan.protect(), torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t):
        result = x * w
        [save] = saves_of(x)
        x += 1
    assert (type(save), save.state) == (DelegatedSave, State.UNTRACKED)
    result.sum().backward()
    assert w.grad.tolist() == [0, 0, 0, 0]
