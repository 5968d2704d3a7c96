"""duplicate-index finds what an index picks without a table as long as the target."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.memory import peak_bytes

import torchsan
from torchsan.kinds.duplicate_index import positions
from torchsan.trace.selection import selection_of

ROWS = torch.tensor([2, 0, 2])
ITEMS = [None, ..., 1, -2, slice(None), slice(1, None, 2), slice(3, 1), [0, -1, 0], np.array([1, 1, 2]), ROWS]
ITEMS += [ROWS[:, None], ROWS[1:], torch.tensor(-1), ROWS.int(), ROWS > 1, np.int64(1), [4, 0, 0]]
TABLE = torch.arange(36).view(3, 4, 3)


def outcome(function):
    try:
        return function().tolist()
    except (IndexError, RuntimeError):
        return "refused"


def shortened(pick, index):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(positions, "_SHORT_AXIS", 0)
        return outcome(lambda: positions.flat_positions(TABLE, pick, index))


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(ITEMS), max_size=4).map(tuple))
def test_a_subscript_picks_what_pytorch_picks(index):
    assert shortened(lambda view: view[index], index) == outcome(lambda: TABLE[index])


@pytest.mark.parametrize(
    "call",
    [
        ("index_put_", (ROWS, ROWS[:, None])),
        ("index_put_", (torch.tensor(1), None, ROWS[:2])),
        ("index_copy_", -2, ROWS),
        ("scatter_", 1, ROWS.expand(2, 2, 3)),
        ("put_", torch.tensor([[35, -1], [7, 0]])),
    ],
)
def test_an_operator_picks_what_pytorch_picks(call):
    selection = selection_of(call[0], (TABLE, *call[1:]), {})
    assert shortened(selection.of, selection) == selection.of(TABLE).tolist()


def test_an_index_as_large_as_a_target_of_many_axes():
    table = torch.arange(60_000).view(2, 2, 3, 5000)
    selection = selection_of("scatter_", (table, 3, table % 7), {})
    assert torch.equal(positions.flat_positions(table, selection.of, selection), selection.of(table))


def test_a_small_write_to_a_long_target_takes_little_memory_and_is_still_checked():
    table = torch.zeros(10**6)

    def write(row):
        table[torch.tensor([999_999, 5, row, 7])] = torch.arange(4.0)

    with torchsan.watch() as report:
        assert peak_bytes(lambda: write(6)) < 1000
        write(5)
    assert [each.label for each in report.findings] == ["1 write is lost in float32[1000000], at [5]"]
