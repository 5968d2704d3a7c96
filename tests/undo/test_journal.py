"""How much the journal keeps."""

import cProfile
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchsan
from torchsan.checks.session import Session
from torchsan.findings.report import Report
from torchsan.regions.region import Region
from torchsan.trace.storage_records import record_of
from torchsan.trace.writes import Write
from torchsan.undo.saved_regions import SavedRegions


def bytes_kept(program):
    session = Session(Report(), protect=True)
    session.start()
    try:
        program(torch.ones(256, requires_grad=True))
    finally:
        session.stop()
    return sum(nbytes for _, _, nbytes in session.protected())


def test_a_row_costs_a_row():
    def program(w):
        buffer, losses = torch.zeros(64, 256), []
        for step in range(32):
            losses.append(buffer @ w)
            buffer[step] += 1

    assert bytes_kept(program) == 32 * 256 * 4


def test_an_indexed_write_costs_its_elements_and_its_index():
    def program(w):
        buffer = torch.zeros(64, 256)
        loss = buffer @ w
        buffer[torch.tensor([3, 9]), torch.tensor([0, 0])] = 1
        del loss

    assert bytes_kept(program) == 2 * 4 + 4 * 8


def test_nothing_is_kept_where_no_live_save_is_touched():
    def program(w):
        buffer, losses = torch.zeros(2, 64, 256), []
        for step in range(1, 32):
            losses.append(buffer[:, :step] * w)
            buffer[:, step] = 1
            buffer.index_fill_(1, torch.tensor([step + 1]), 2)
        losses.clear()
        buffer.zero_()

    assert bytes_kept(program) == 0


def test_a_large_write_over_a_small_save_costs_the_save():
    def program(w):
        buffer = torch.zeros(64, 256)
        loss = buffer[5] * w
        for _ in range(3):
            buffer += 1
        del loss

    assert bytes_kept(program) == 256 * 4


def test_many_writes_over_one_save_stop_being_logged():
    def program(w):
        buffer = torch.zeros(8, 256)
        loss = buffer @ w
        for _ in range(500):
            buffer[0] += 1
        del loss

    assert bytes_kept(program) <= 2 * 8 * 256 * 4


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 3), st.sampled_from([1, 4])), max_size=30))
def test_saved_regions_hold_exactly_what_was_added(layouts):
    saved, storage, expected = SavedRegions(), torch.zeros(70), torch.zeros(70, dtype=torch.bool)
    for offset, size, stride in layouts:
        saved.add(Region(offset, (size,), (stride,), 4), storage.nbytes)
        expected.as_strided((size,), (stride,), offset).fill_(True)
    assert [saved.may_be_touched_by(Write("zero_", each, record_of(each))) for each in storage] == expected.tolist()


@pytest.mark.parametrize("context", [torchsan.protect, torchsan.watch])
@pytest.mark.parametrize("order", [torch.arange, lambda count: torch.arange(count).flip(0), torch.randperm])
@pytest.mark.leaks_a_graph
def test_work_grows_in_step_with_the_rows_of_a_buffer(order, context):
    def calls(count):
        torch.manual_seed(0)
        w, buffer, rows = torch.ones(4, requires_grad=True), torch.zeros(count, 4), order(count).tolist()
        with context(), cProfile.Profile() as profile:
            for before, row in itertools.pairwise(rows):
                buffer[row] = buffer[before] * w
        return sum(each.callcount for each in profile.getstats())

    assert calls(400) < 5 * calls(100)
