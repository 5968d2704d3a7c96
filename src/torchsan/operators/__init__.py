"""One row for each of PyTorch's operators and layers. It does not import torch.

    >>> operator("short").dtype
    'int16'
    >>> "swapaxes_" in in_place_names(lambda row: row.write is Write.METADATA)
    True
    >>> layer("ReLU").saves
    (Save(what='result', when=0),)

rows.py explains the columns, and families.py has the sets of names that several kinds share.
The tables are measured from PyTorch by tests/support/operator_table.
"""

from torchsan.operators.rows import Elements, Layer, Operand, Operator, Option, Result, Save, Write
from torchsan.operators.table import (
    in_place_names,
    is_in_place,
    is_tensor_method,
    layer,
    layers,
    operator,
    operators,
    out_of_place_names,
    plain_name,
)

__all__ = [
    "Elements",
    "Layer",
    "Operand",
    "Operator",
    "Option",
    "Result",
    "Save",
    "Write",
    "in_place_names",
    "is_in_place",
    "is_tensor_method",
    "layer",
    "layers",
    "operator",
    "operators",
    "out_of_place_names",
    "plain_name",
]
