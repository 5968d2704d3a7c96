"""The checks for retained graphs and storages measure truly, keep nothing alive, and leave a long loop alone."""

import io
import weakref
from types import SimpleNamespace

import torch
from torch import nn

import torchsan
from torchsan.checks.holders import tensors_held_by, user_frames
from torchsan.kinds.retained_graph.runtime import LoopsWithoutBackward, TrainingLoops
from torchsan.trace.private import is_base_held


def test_the_bytes_are_those_that_detaching_frees_or_the_report_says_so():
    model, errors, saved = nn.Linear(2, 1000), [], []
    with torchsan.watch() as report:
        for _ in range(10):
            y = model(torch.randn(8, 2))
            y.sum().backward()
            errors.append(y.abs().mean())
            saved.append(weakref.ref(y.untyped_storage()))
    [finding] = report.findings
    assert finding.facts["holder"] == "errors"
    if hasattr(torch._C._autograd.SavedTensor, "data"):
        assert 0 <= finding.facts["bytes_per_step"] - saved[0]().nbytes() < 4096
    else:
        assert "whose size this PyTorch does not show" in finding.notes[0]
    errors[:] = [each.detach() for each in errors]
    assert saved[0]() is None


def test_the_sizes_are_those_of_the_files():
    rows, files = torch.zeros(100, 1000)[:10], [io.BytesIO(), io.BytesIO()]
    with torchsan.watch() as report:
        torch.save(rows, files[0])
        torch.save(rows.clone(), files[1])
    [finding] = report.findings
    for fact, file in zip(("storage_bytes", "view_bytes"), files, strict=True):
        assert 0 < file.tell() - finding.facts[fact] < 4096


def test_a_search_keeps_no_tensor_alive():
    model, losses, spare = nn.Linear(2, 1), [], torch.ones(1)
    with torchsan.watch() as report:
        for _ in range(17):
            loss = model(torch.ones(2)).square()
            losses.append(loss)
            loss.backward()
        gone = [weakref.ref(each) for each in (spare, loss, losses[0])]
        del spare, loss, losses
        assert [each() for each in gone] == [None] * 3
    assert [each.facts["steps"] for each in report.findings] == [17]


def test_a_search_runs_none_of_the_programs_code():
    class Lazy(dict):
        __slots__ = ("kept",)

        def refuse(self, *args):
            raise AssertionError

        __getattr__ = __iter__ = __len__ = __getitem__ = items = refuse
        __class__ = property(refuse)

    lazy = Lazy(first=SimpleNamespace(inner=[torch.ones(1)]))
    lazy.kept = torch.ones(1)
    found = {each.spelling() for each in tensors_held_by(user_frames()[:1])}
    assert found >= {"lazy.kept", "lazy['first'].inner[0]"}


def test_a_base_is_held_only_while_python_refers_to_it():
    bases = [torch.ones(4)]
    view = bases[0][:1]
    assert is_base_held(view)
    bases.clear()
    assert not is_base_held(view)


def test_a_long_loop_is_left_alone(monkeypatch):
    studied, model = set(), nn.Linear(2, 1)
    for check in TrainingLoops, LoopsWithoutBackward:
        original = check.after_new_nodes
        monkeypatch.setattr(check, "after_new_nodes", lambda *args, f=original: (studied.add(step), f(*args)))
    with torchsan.watch():
        for step in range(300):  # noqa: B007
            model(torch.ones(2)).square().backward()
    assert 0 < len(studied) < 25


def test_a_search_changes_no_gradient_of_the_graphs_that_it_studies():
    def gradient():
        weight, total = torch.tensor(0.7, requires_grad=True), 0
        for _ in range(10):
            torch.autograd.grad(weight.square(), weight)
            total = total * 0.3 + (weight * 0.1).sin() / 0.7
        total.backward()
        return weight.grad.item()

    with torchsan.watch() as report:
        watched = gradient()
    assert (watched, report.findings, report.faults) == (gradient(), [], [])
