"""An index, a mask or class labels of a type that the operation refuses."""

from typing import Literal, TypedDict

from torchsan.findings.kind import Kind

Need = Literal["tensor", "tuple", "coordinates", "list", "int", "integers", "booleans", "positions"]


class Facts(TypedDict):
    """What a finding of this kind records."""

    operation: str
    """The function or method, or "indexing" for brackets."""
    given: str
    """The type of the index, such as "list" or "numpy.ndarray". It is "tensor" if only the dtype is wrong."""
    needs: Need
    """A Python type; a tensor of "integers" or "booleans"; "positions" in place of a mask; or "coordinates", which
    is a tuple in place of a tensor that could be split along either axis."""
    may_be_mask: bool
    """Whether the index could be meant as a mask just as well as positions."""


KIND = Kind[Facts](
    "index-type",
    "error",
    summary="an index of a type that the operation refuses",
    in_pytorch="raises",
    reported_at="the call",
    headline="this index is of a type that the operation refuses",
)
