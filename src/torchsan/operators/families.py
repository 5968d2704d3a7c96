"""The sets of names that several kinds ask for."""

from torchsan.operators.rows import Result, Write
from torchsan.operators.table import in_place_names, out_of_place_names

CONVERSIONS = out_of_place_names(lambda row: row.is_conversion)
"""They give the tensor itself if it has the wanted dtype and device, and otherwise a copy."""

RESHAPES = frozenset({"contiguous", "flatten", "ravel", "reshape", "reshape_as"})
"""They give a view if the strides allow it, and otherwise a copy."""

TAKING_A_TEMPLATE = frozenset({"expand_as", "reshape_as", "to", "type_as", "view_as"})
"""Of a tensor that is their argument, they take only the shape, dtype or device."""

RESIZES = frozenset({"resize_", "resize_as_"})
"""They may grow a tensor's storage, and give the new elements no values."""

VIEW_PROPERTIES = out_of_place_names(lambda row: row.is_property and row.result is Result.VIEW)
"""The attributes of a tensor that share its memory, such as `T` and `data`."""

FILLS = in_place_names(lambda row: row.write is Write.FILL and "copy" not in row.name)
"""They overwrite a tensor without reading it, or the elements of any other."""

TWINS = out_of_place_names(lambda row: row.has_twin and "Tensor" in row.namespaces) - {"detach"}
"""The methods that do out of place what their namesakes with an underscore do. `detach_` also cuts off aliases."""

MATRIX_PRODUCTS = frozenset({"addbmm", "addmm", "addmv", "baddbmm", "bmm", "matmul", "mm", "mv"})
"""Each element of the result depends on a whole row and a whole column."""
