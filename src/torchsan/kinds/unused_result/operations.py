"""The calls whose only effect is their result, and those among them that people take for in-place ones."""

from torchsan.operators import Elements, Operator, Result, is_in_place, operators
from torchsan.operators.families import CONVERSIONS, RESHAPES

# They update running statistics, rescale or load a weight, or wait for a device.
_WITH_EFFECTS = {"batch_norm", "native_batch_norm", "instance_norm", "embedding", "embedding_bag", "module_load", "cpu"}


def _has_in_place_namesake(row: Operator) -> bool:
    if not row.namespaces or row.is_property or row.name.startswith("_") or not is_in_place(f"{row.name}_"):
        return False
    return row.has_twin or not row.may_be_random  # `bernoulli` and `normal` are also called to advance the generator


def _is_pure(row: Operator) -> bool:
    is_call = bool(row.namespaces) and not row.is_property and not row.name.startswith(("_", "new"))
    gives_tensor = row.result in (Result.NEW, Result.VIEW, Result.VIEW_OR_COPY)
    return is_call and gives_tensor and row.elements is not Elements.IGNORED and row.name not in _WITH_EFFECTS


WITH_NAMESAKE = frozenset(row.name for row in operators() if _has_in_place_namesake(row))
"""Only an underscore is missing."""

SAME_SHAPE = frozenset({"flip", "gelu", "log_softmax", "normalize", "roll", "softmax"})
"""They have no in-place form, but their names are orders, and the result fits into the tensor."""

MAY_CHANGE_NOTHING = (CONVERSIONS | RESHAPES | {"permute", "view"}) - {"cpu"}
"""They change the shape, dtype, device or memory format, if anything. `cpu` is also called to wait for a device."""

FOREACH = frozenset(row.name for row in operators() if row.name.startswith("_foreach_") and row.has_twin)
"""They take a list of tensors, and each has a namesake with an underscore."""

LOOK_IN_PLACE = WITH_NAMESAKE | SAME_SHAPE | MAY_CHANGE_NOTHING | FOREACH | {"pad", "sort"}

PURE = frozenset(row.name for row in operators() if _is_pure(row))
"""They compute a result from a tensor, and change nothing."""

REPORTED = LOOK_IN_PLACE | PURE
