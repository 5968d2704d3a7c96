"""Watching changes nothing, and a fault of ours stops nothing."""

import contextlib
import copy
import functools
import itertools
import pickle
import subprocess
import sys
import threading
import traceback
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import torchsan
from torchsan.kinds.lost_write import runtime as lost
from torchsan.operators import operators
from torchsan.undo import journal


def outcome(program, context):
    torch.manual_seed(0)
    with warnings.catch_warnings(record=True) as caught, context as report:
        warnings.simplefilter("always")
        try:
            result = repr(program())
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
    assert report is None or not report.faults
    said = [(str(each.message), each.filename, each.lineno) for each in caught]
    return result, said, torch.rand(1).item()


def leaf(*shape):
    return torch.randn(*shape, requires_grad=True)


def overwritten_input():
    y = leaf(3) * 2
    z = y.sin()
    y += 1
    z.sum().backward()


def overwritten_weight():
    layer = nn.Linear(3, 2)
    z = layer(leaf(1, 3))
    layer.weight.detach().add_(1)
    z.sum().backward()


def overwritten_constant():
    k = torch.ones(3)
    z = leaf(3) * k
    k.unsqueeze_(0)
    z.sum().backward()


def overwritten_view_result():
    y = leaf(3) * 2
    y[1:].relu_()
    y.add_(1).sum().backward()


def overwritten_second_result():
    values, indices = leaf(3, 2).max(0)
    indices += 0
    values.sum().backward()


def rebound_after_saving():
    w, x = leaf(3), leaf(3)
    h = x * 1
    loss = (w * h).sum()
    w.data, h.data = torch.ones(3), torch.full((3,), 2.0)
    loss.backward()
    return w.grad, x.grad


def attention_with_padding():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    with torch.no_grad():
        return encoder(torch.randn(2, 3, 8), src_key_padding_mask=torch.tensor([[0, 0, 1], [0, 1, 1]]).bool()).tolist()


def foreach_versions():
    tensors = [torch.zeros(2), torch.zeros(2)]
    torch._foreach_add_(tensors, 1)
    return [each._version for each in tensors]


class Tagged(torch.Tensor):
    pass


class Noted:
    def __init__(self, data):
        self.note = "initialised"


class Mixed(torch.Tensor, Noted):
    pass


class Reflected:
    def __rpow__(self, other):
        return "reflected"


def operators_seen_by_a_mode():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return func(*args, **(kwargs or {}))

    seen, w = [], leaf(3)
    with Recorder():
        w.exp().add(1).relu_().sum().backward()
    return [name for name in seen if "detach" not in name]


def hooks_on_one_save():
    w = leaf(2)
    y = w.sin()
    y.grad_fn._raw_saved_self.register_hooks(lambda t: t * 2, lambda t: t + 1)
    return torch.autograd.grad(y.sum(), w)


def selectively_checkpointed():
    policy = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    w = leaf(2, 2)
    return torch.autograd.grad(checkpoint(lambda w: (w @ w).sin(), w, use_reentrant=False, context_fn=policy).sum(), w)


def view_whose_base_gained_a_graph():
    base = torch.ones(2)
    view = base[:]
    base.add_(leaf(2))
    view.data.neg_()
    return view.add_(1)


def default_device():
    with torch.device("meta"):
        return torch.ones(2).mul_(2), leaf(2).exp().sum().backward()


def nested():
    x = torch.nested.nested_tensor([torch.randn(2), torch.randn(3)], layout=torch.jagged, requires_grad=True)
    x.sin().mul(2).relu_().values().sum().backward()
    return x.grad.values()


def sparse():
    table = nn.Embedding(5, 2, sparse=True)
    optimizer = torch.optim.SparseAdam(table.parameters())
    torch.sparse.mm(torch.eye(2).to_sparse().mul_(2), table(torch.tensor([1, 1]))).sum().backward()
    optimizer.step()
    return table.weight


def quantized():
    q = torch.quantize_per_tensor(torch.randn(4), 0.1, 0, torch.qint8)
    q[1:].copy_(q[:3].clone())
    return q.relu_()


def forward_mode():
    return torch.func.jvp(lambda x: x.softmax(0).mul(2).add_(1), (torch.randn(3),), (torch.ones(3),))


PROGRAMS = {
    "result": lambda: leaf(3).exp().add_(1).sum().backward(),
    "numbered node": lambda: (2 ** leaf(3)).add_(1).sum().backward(),
    "weighted l1": lambda: F.l1_loss(torch.randn(3), torch.randn(3), weight=torch.tensor([0.0, 1, 5])),
    "wrapped numbers": lambda: [10 ** torch.arange(3), 2.5 ** torch.tensor(2), 0.1 ** torch.randn(2).half()],
    "a warning from C++": lambda: torch.add(torch.ones(2), 1, out=torch.ones(3)),
    "a warning from Python": lambda: F.mse_loss(torch.ones(2, 1), torch.ones(2)),
    "a warning from a property": lambda: (leaf(1) * 2).grad,
    "subclass": lambda: (
        Tagged([1, 2]).add_(1),
        Tagged(2, 3).shape,
        leaf(2).as_subclass(Tagged).exp().sum().backward(),
    ),
    "selective checkpointing": selectively_checkpointed,
    "a view whose base gained a graph": view_whose_base_gained_a_graph,
    "mixin": lambda: Mixed([1.0]).note,
    "pickled functions": lambda: [
        pickle.loads(pickle.dumps(each)).__name__ for each in (torch.from_numpy, torch.Tensor.numpy)
    ],
    "reflected operator": lambda: torch.ones(1) ** Reflected(),
    "pickle": lambda: pickle.loads(pickle.dumps(leaf(2).exp().detach().add_(1))),
    "deepcopy": lambda: copy.deepcopy(nn.LSTM(1, 1)).state_dict(),
    "trace with a constant": lambda: torch.jit.trace(lambda x: x.mul(2).add_(1), torch.ones(2))(torch.ones(2)).tolist(),
    "trace": lambda: torch.jit.trace(lambda x: x.clone().add_(1)[0].exp(), torch.ones(2), check_trace=False).code,
    "script": lambda: torch.jit.script(nn.TransformerEncoderLayer(4, 2, 4, dropout=0.0))(torch.randn(1, 1, 4)),
    "fx": lambda: torch.fx.symbolic_trace(nn.Sequential(nn.ReLU(inplace=True))).code,
    "export": lambda: torch.export.export(nn.Linear(2, 2), (torch.ones(2),)).graph_module.code,
    "functionalize": lambda: torch.func.functionalize(lambda x: x.exp().add(1).relu_())(leaf(2)),
    "a bad index": lambda: (y := leaf(3).exp()).index_fill_(0, torch.tensor([7]), 0) + y,
}
if hasattr(torch._C._autograd.SavedTensor, "data"):  # without it, a save of ours cannot be recognised
    PROGRAMS["hooks on one save"] = hooks_on_one_save
PROGRAMS |= {
    each.__name__: each
    for each in (
        *(overwritten_input, overwritten_weight, overwritten_constant, overwritten_view_result),
        *(overwritten_second_result, rebound_after_saving, attention_with_padding, foreach_versions),
        *(operators_seen_by_a_mode, default_device, nested, sparse, quantized, forward_mode),
    )
}


@pytest.mark.leaks_a_graph  # the caches of `export` keep one
@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_same_result_error_warnings_and_random_stream(program):
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        program()  # some warnings come only once
    assert outcome(program, torchsan.watch()) == outcome(program, contextlib.nullcontext())


@pytest.mark.parametrize("program", [default_device, nested, sparse, quantized, forward_mode, PROGRAMS["subclass"]])
def test_other_kinds_of_tensor_pass_through_protect(program):
    assert outcome(program, torchsan.protect())[0] == outcome(program, contextlib.nullcontext())[0]


def test_the_error_keeps_its_traceback_and_gains_a_note():
    def frames(context):
        with pytest.raises(RuntimeError) as caught, context:
            overwritten_input()
        return caught.value, [(each.filename, each.lineno) for each in traceback.extract_tb(caught.tb)]

    (error, watched), (_, plain) = frames(torchsan.watch()), frames(contextlib.nullcontext())
    assert watched == plain
    (note,) = error.__notes__
    assert "error[saved-overwritten]" in note
    assert "y += 1" in note
    assert pickle.loads(pickle.dumps(error)).__notes__ == [note]


def test_pytorch_is_left_as_it_was():
    def attributes():
        return [
            dict(vars(owner)) for owner in (torch, torch.Tensor, torch.autograd, torch._C._autograd, threading.Thread)
        ]

    with torchsan.watch():
        pass
    before = attributes()
    with torchsan.watch(), torchsan.protect():
        assert attributes() != before
    assert attributes() == before


def test_blocks_may_end_in_any_order():
    watching, protecting = torchsan.watch(), torchsan.protect()
    watching.__enter__()
    protecting.__enter__()
    watching.__exit__(None, None, None)
    w = torch.zeros(1, requires_grad=True)
    w.exp().add_(1).backward()
    protecting.__exit__(None, None, None)
    assert w.grad.item() == 1


def test_threads_started_inside_are_watched_and_nested_watches_both_report():
    def work():
        with contextlib.suppress(RuntimeError):
            overwritten_input()

    with torchsan.watch() as outer, torchsan.watch() as inner:
        worker = threading.Thread(target=work)
        worker.start()
        worker.join()
    assert [each.kind for each in outer.findings] == [each.kind for each in inner.findings] == ["saved-overwritten"]


def test_a_thread_that_outlives_the_watch_computes_as_before():
    def work():
        torch.manual_seed(0)
        return attention_with_padding(), torch.func.grad(torch.sin)(torch.tensor(0.0)).item()

    with ThreadPoolExecutor(1) as pool:
        with torchsan.watch():
            pool.submit(int).result()
        assert pool.submit(work).result() == work()


def test_a_fault_in_a_check_is_told_once_and_hides_nothing(monkeypatch):
    monkeypatch.setattr(lost.LostWrite, "after_call", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="torchsan itself"), torchsan.watch() as report:
        assert [torch.arange(3)[[at]].item() for at in range(3)] == [0, 1, 2]
        with pytest.raises(RuntimeError, match="inplace"):
            overwritten_input()
    assert len(report.faults) == 1
    assert [each.kind for each in report.findings] == ["saved-overwritten"]


def test_a_fault_in_the_journal_stops_no_watched_run_and_spoils_no_protected_gradient(monkeypatch):
    def program():
        w = torch.zeros(2, requires_grad=True)
        y = w.exp()
        y.data[0] = 5
        y.sum().backward()
        return w.grad.tolist()

    monkeypatch.setattr(journal.Journal, "keep", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="torchsan itself"), torchsan.watch():
        assert program() == [5, 1]
    refused = pytest.raises(RuntimeError, match="ZeroDivisionError")
    with pytest.warns(RuntimeWarning, match="torchsan itself"), refused, torchsan.protect():
        program()


def test_importing_torchsan_does_not_import_torch():
    code = "import sys, torchsan; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_an_unsupported_pytorch_gets_a_clear_message():
    code = "import torch, torchsan; del torch._C._autograd._get_sequence_nr; torchsan.protect"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "_get_sequence_nr is missing. It is tested with torch" in done.stderr


class Lazy:
    """No tensor, but it takes over PyTorch's functions, as a LinearOperator does."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return torch.ones(1)


def test_an_object_that_takes_over_a_call_is_not_taken_for_a_tensor():
    known = {row.name for row in operators()}
    names = [name for name in sorted(dir(torch)) if name.removesuffix("_") in known]
    taken_over = 0
    with torchsan.watch() as report:
        for name, more in itertools.product(names, [(), (1,), (torch.ones(1),)]):
            with contextlib.suppress(TypeError, AttributeError, RuntimeError, ValueError):
                if getattr(torch, name) in torch.overrides.get_testing_overrides():
                    taken_over += isinstance(getattr(torch, name)(Lazy(), *more), torch.Tensor)
    assert taken_over > 300
    assert (report.faults, report.findings) == ([], [])


def test_the_line_that_builds_an_in_place_layer_is_shown():
    with torchsan.watch() as report, pytest.raises(RuntimeError, match="inplace operation"):
        other = torch.nn.Dropout(0.25, inplace=True)
        dropout, line = torch.nn.Dropout(0.5, inplace=True), sys._getframe().f_lineno
        other(dropout(torch.ones(4, requires_grad=True).exp()) * 2).sum().backward()
    (finding,) = report.findings
    assert [each.location.line for each in finding.related if each.role == "created"] == [line]


@pytest.mark.parametrize(
    "make", [lambda x: x, torch.Tensor.detach, lambda x: x.expand(2, 2), lambda x: x.expand(2, 2)[0]]
)
def test_tensors_that_the_checks_follow_can_be_swapped(make):
    def program():
        x = make(torch.ones(2))
        torch.nn.Parameter(x)
        torch.utils.swap_tensors(x, torch.zeros(2))
        held = weakref.ref(x)
        with pytest.raises(RuntimeError, match="weakref"):
            torch.utils.swap_tensors(held(), torch.zeros(2))
        return x.tolist()

    with torchsan.watch() as report:
        assert program() == [0, 0]
    assert report.faults == []
