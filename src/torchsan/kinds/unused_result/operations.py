"""The calls that people take for in-place ones. A dropped `sum` or `matmul` misleads nobody, and is not reported."""

from torchsan.operators import Operator, is_in_place, operators
from torchsan.operators.families import CONVERSIONS, RESHAPES


def _has_in_place_namesake(row: Operator) -> bool:
    if not row.namespaces or row.is_property or row.name.startswith("_") or not is_in_place(f"{row.name}_"):
        return False
    return row.has_twin or not row.may_be_random  # `bernoulli` and `normal` are also called to advance the generator


WITH_NAMESAKE = frozenset(row.name for row in operators() if _has_in_place_namesake(row))
"""Only an underscore is missing."""

SAME_SHAPE = frozenset({"flip", "gelu", "log_softmax", "normalize", "roll", "softmax"})
"""They have no in-place form, but their names are orders, and the result fits into the tensor."""

MAY_CHANGE_NOTHING = (CONVERSIONS | RESHAPES | {"permute", "view"}) - {"cpu", "type"}
"""They change the shape, dtype, device or memory format, if anything. `cpu` is also called to wait for a device."""

REPORTED = WITH_NAMESAKE | SAME_SHAPE | MAY_CHANGE_NOTHING | {"pad", "sort"}
