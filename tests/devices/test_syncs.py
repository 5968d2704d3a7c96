"""torchsan makes the host wait for a device seldom, never in an ordinary step, and never while a graph is captured."""

import contextlib
import random

import pytest
import simcuda
import torch
from support.device_steps import (
    BLOCKS,
    ORDINARY,
    UNUSUAL,
    added_syncs,
    checkpointed,
    indices_on_the_host,
    outputs_of_a_cuda_graph,
)
from support.programs import HOME, run
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchsan

pytestmark = pytest.mark.simcuda

PROGRAMS = sorted(HOME.glob("*/*/*.py"))
SAMPLE = set(random.Random(1).sample(PROGRAMS, 60))


def syncs(step, times=1, **options):
    with simcuda.recording(**options) as seen:
        for _ in range(times):
            step()
    return sum(count for (kind, *_), count in seen.items() if kind == "sync")


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("make", ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_step_gains_no_sync(make, block):
    assert added_syncs(syncs, make, block, times=3) == 0


@pytest.mark.parametrize("block", BLOCKS)
def test_the_outputs_of_a_cuda_graph_are_not_copied(block):
    with block():
        step = outputs_of_a_cuda_graph()
        with simcuda.recording(ops=True) as seen:
            step()
    assert [key for key in seen if key[1] == "copy_" and key[2]] == []


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("make", [*UNUSUAL.values(), indices_on_the_host], ids=[*UNUSUAL, "indices on the host"])
def test_no_check_syncs_on_every_step_for_ever(make, block):
    assert added_syncs(syncs, make, block, skip=90, times=15) == 0


@pytest.mark.parametrize("warm_up", [0, 3])
@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("make", [*UNUSUAL.values(), lambda: checkpointed(False)], ids=[*UNUSUAL, "checkpoint"])
def test_nothing_syncs_while_a_graph_is_captured(make, block, warm_up):
    with block() as report:
        step = make()
        syncs(step, warm_up)
        assert syncs(step, capture=True) == 0
    assert report is None or (report.findings, report.faults) == ([], [])


@pytest.mark.parametrize(
    "path",
    [pytest.param(path, marks=[pytest.mark.exhaustive] * (path not in SAMPLE)) for path in PROGRAMS],
    ids=lambda path: f"{path.parents[1].name}/{path.stem}",
)
def test_no_program_gains_a_sync_during_a_capture(path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)  # the program's own syncs may go on
    with simcuda.recording() as plain:
        run(path, watched=False, device="cuda")
    with simcuda.recording() as watched:
        report = run(path, watched=True, device="cuda").report
    assert (watched.total(), report.faults) == (plain.total(), []), watched - plain


def test_protect_gives_the_right_gradient_in_a_capture():
    w, mask = torch.zeros(8, device="cuda", requires_grad=True), torch.arange(8, device="cuda") > 5
    with torchsan.protect(), simcuda.recording(capture=True):
        y = w.exp()
        loss = y.sum()
        y.masked_fill_(mask, 0)
        loss.backward()
    assert w.grad.tolist() == [1] * 8


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_rare_duplicate_is_found_each_time(is_busy):
    counts = torch.zeros(4, device="cuda")
    indices = [torch.tensor([0, 0 if step > 16 and step % 10 == 9 else 1, 2], device="cuda") for step in range(200)]
    with torchsan.watch() as report, simcuda.busy() if is_busy else contextlib.nullcontext():
        for index in indices:
            counts[index] += 1
    assert [(each.kind, each.count) for each in report.findings] == [("duplicate-index", 19)]


def test_large_indexed_writes_are_not_kept_while_the_device_lags():
    cache, rows = torch.zeros(64, 1024, device="cuda"), torch.arange(32, device="cuda")
    values = torch.ones(32, 1024, device="cuda")
    with torchsan.watch(), simcuda.busy():
        before = torch.cuda.memory_allocated()
        for _ in range(14):
            cache[rows] = values
        assert torch.cuda.memory_allocated() - before < values.nbytes


def test_a_late_duplicate_in_the_last_row_is_judged_by_what_reads_it():
    def findings(read):
        values = torch.arange(3.0, device="cuda")
        with torchsan.watch() as report:
            for step in range(12):
                table = torch.zeros(4, device="cuda")
                table[torch.tensor([0, 3 if step > 8 else 1, 3], device="cuda")] = values
                read(table)
        return [each.kind for each in report.findings]

    assert findings(lambda table: table[:3].sum()) == []
    assert findings(lambda table: table.sum()) == ["duplicate-index"]


@pytest.mark.parametrize("is_captured", [True, False])
def test_the_unfilled_input_of_a_warm_up_is_a_finding_only_if_no_capture_follows(is_captured):
    with torchsan.watch() as report:
        static, outputs = torch.empty(4, device="cuda"), []
        for _ in range(3):
            outputs.append(static.double().mul(2))
        with simcuda.recording(capture=is_captured):
            outputs.append(static.double().mul(2))
    assert [each.kind for each in report.findings] == ["uninitialized-read"] * (not is_captured)


@pytest.mark.parametrize("is_changed", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_whose_backward_follows_the_block_does_not_wait(is_changed, reentrant):
    layers, x = nn.Sequential(*(nn.Linear(4, 4) for _ in range(5))).cuda(), torch.ones(2, 4, device="cuda")
    expected = torch.autograd.grad(layers(x.requires_grad_()).sum(), x)[0]
    with torchsan.protect():
        loss = checkpoint(layers, x, use_reentrant=reentrant).sum()
    layers[2].weight.data.mul_(2 if is_changed else 1)
    with simcuda.busy():
        assert syncs(loss.backward) == 0
    torch.testing.assert_close(x.grad, expected)


def test_a_replaced_weight_is_refused_when_backward_ends():
    layer, x = nn.Linear(4, 4).cuda(), torch.ones(2, 4, device="cuda", requires_grad=True)
    with torchsan.protect():
        loss = checkpoint(layer, x, use_reentrant=False).sum()
    layer.weight = nn.Parameter(layer.weight * 2)
    with simcuda.busy(), pytest.raises(RuntimeError, match="checkpointing"):
        loss.backward()


def test_blocks_share_the_copy_of_an_unchanged_weight_without_waiting():
    weight, x = torch.eye(256, device="cuda"), torch.ones(256, device="cuda", requires_grad=True)
    cell, terms = torchsan.protect()(lambda: (weight @ x).sum()), []

    def step():
        terms.append(cell())
        weight.data.mul_(2 if len(terms) == 10 else 1)

    before = torch.cuda.memory_allocated()
    with simcuda.busy():
        assert syncs(step, times=4) == 0
    assert syncs(step, times=16) == 0
    assert torch.cuda.memory_allocated() - before < 4 * weight.nbytes  # two versions, and the newest copy
    assert torch.autograd.grad(sum(terms), x)[0].unique().tolist() == [10 + 2 * 10]


def test_a_storage_that_is_refilled_with_other_values_is_refused():
    full, w = torch.arange(50.0, device="cuda"), torch.ones(50, device="cuda", requires_grad=True)
    with torchsan.protect(), simcuda.busy():
        loss = (w * full).sum()
        full.untyped_storage().resize_(0)
        full.untyped_storage().resize_(200)
        full.data.fill_(1)
        with pytest.raises(RuntimeError, match="refilled"):
            loss.backward()


def test_a_write_is_not_called_harmless_where_finding_out_was_skipped():
    w, rows = torch.ones(64, device="cuda", requires_grad=True), torch.tensor([[60], [0]], device="cuda")
    with torchsan.watch() as report, pytest.raises(RuntimeError, match="inplace"):
        for step in range(5):
            y = w + 0
            loss = y[:8].sin().sum()
            for row in rows:
                y.index_fill_(0, row, 0)
            (loss if step == 4 else y.sum()).backward()
    [finding] = report.findings
    assert (finding.label, finding.notes) == ("may overwrite part of float32[8]", [])
