"""The operators that uninitialized-read lists by name exist, and the table alone would not treat them so."""

from torchsan.kinds.uninitialized_read import cures, uninitialized_state, uses
from torchsan.operators import Elements, operator


def test_each_listed_operator_exists():
    names = {*uses.INDEXED_SUMS, *uses.INDEXED_REDUCTIONS, *uses.ALSO_ARITHMETIC, *uninitialized_state.MOVES}
    assert [name for name in {*names, *cures.SUMS, *cures.RECURRENT} if not operator(name).namespaces] == []


def test_each_exception_to_arithmetic_is_needed():
    assert [name for name in uses.MAY_SKIP_ELEMENTS if operator(name).elements is not Elements.COMPUTED] == []
