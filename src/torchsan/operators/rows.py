"""The columns of the tables of operators and layers.

A fact is stated only if it holds for every dtype, layout, argument and release that was tried. So `False`, `None` and
`()` mean "not known to be so", never "known not to be". The exceptions say so in their names, as `may_save` does.
No fact holds for a call with `out=` or `inplace=True`, for sparse or empty tensors, under autocast, or for a
deprecated order of arguments, such as `addmm(beta, input, ...)`.
"""

from enum import Enum
from typing import Literal, NamedTuple

Operand = int | Literal["weight", "result"]
"""A positional argument, where a method's receiver is 0; a layer's first parameter; or the first tensor returned."""


class Result(Enum):
    """What a call returns, in relation to its first argument."""

    NEW = "new"  # shares no memory with any argument
    VIEW = "view"  # always shares the argument's memory, and may be the argument itself
    VIEW_OR_COPY = "view_or_copy"  # may or may not share an argument's memory, as `reshape`, `float` and `dropout`
    INPUT = "input"  # always the argument itself
    NO_TENSOR = "no_tensor"


class Elements(Enum):
    """What a call does with the elements of its first argument."""

    IGNORED = "ignored"  # it reads at most the shape, dtype and other metadata, as `size` and `zeros_like`
    MOVED = "moved"  # it passes them on or drops them, as `view`, `cat` and `where`
    COMPUTED = "computed"  # it calculates with them, so garbage in gives garbage out


class Write(Enum):
    """What an in-place call does to its first argument."""

    UPDATE = "update"  # the new values may depend on the old ones, or some old ones stay
    FILL = "fill"  # it overwrites every element without reading any
    METADATA = "metadata"  # it writes no element, as `transpose_` and `requires_grad_`


class Save(NamedTuple):
    """Backward needs the operand `what` unchanged, if the operand `when` requires grad."""

    what: Operand
    when: Operand


class Option(NamedTuple):
    """An argument of a layer's constructor. Its position is None if it can only be given by keyword."""

    name: str
    position: int | None


class Operator(NamedTuple):
    """What is known of a function, method or property, and of its in-place twin.

    `add` and `add_` share a row. An in-place operator without a twin, such as `zero_`, has its own, and so has one
    whose namesake means something else, such as `normal_`.
    """

    name: str
    namespaces: tuple[str, ...] = ()
    """Which of Tensor, torch, F, linalg, special and fft have the out-of-place form, in some release."""
    in_place_namespaces: tuple[str, ...] = ()
    """The same for the in-place form, which may also be in init."""
    reordered_in: tuple[str, ...] = ()
    """Positions do not hold in these namespaces: `x.where(mask, y)` is `torch.where(mask, x, y)`."""
    is_property: bool = False
    result: Result | None = None
    returns_tuple: bool = False
    """It returns a tuple or list of tensors. Together with `Result.VIEW`, these are multi-output views."""
    dtype: str | None = None
    """The result's dtype, whatever the input's: "bool" for a mask, "int64" for indices, "int16" for `short`."""
    is_conversion: bool = False
    """It returns the tensor itself if that has the wanted dtype and device, and otherwise a copy."""
    elements: Elements | None = None
    is_pointwise: bool = False
    may_be_random: bool = False
    index_position: int | None = None
    """The position of the argument that must be a tensor of indices or a mask. `where(x)` alone takes any tensor."""
    index_dtypes: tuple[str, ...] = ()
    """Which of bool, uint8, int32 and int64 some release accepts there."""
    inplace_position: int | None = None
    """The position of the argument `inplace` in torch.nn.functional."""
    write: Write | None = None
    differentiable: tuple[Operand, ...] = ()
    """The result requires grad if one of these operands does."""
    saves: tuple[Save, ...] = ()
    """This holds for the call by name. `2 / x` runs `reciprocal` and `mul`, and saves what those save."""
    saves_if_contiguous: tuple[Save, ...] = ()
    """What it saves besides, if all its operands are contiguous."""
    may_save: tuple[Save, ...] = ()
    """What it saves besides, but only for some arguments, shapes, devices or releases."""
    saves_in_place: tuple[Save, ...] = ()
    """What the in-place form always saves. The written tensor is "result" as `what`, and 0 as `when`."""

    @property
    def has_twin(self) -> bool:
        """Whether `name` and `name_` both exist, and differ only in where the result goes."""
        return bool(self.namespaces and self.in_place_namespaces)


class Layer(NamedTuple):
    """What is known of a class of torch.nn, in training and in evaluation. Most columns are those of `Operator`."""

    name: str
    function: str | None = None
    """The one operator that `forward` calls, with its own arguments first."""
    has_weights: bool = False
    result: Result | None = None
    returns_tuple: bool = False
    inplace_position: int | None = None
    """The position of `inplace` among the constructor's arguments."""
    differentiable: tuple[Operand, ...] = ()
    saves: tuple[Save, ...] = ()
    saves_if_contiguous: tuple[Save, ...] = ()
    may_save: tuple[Save, ...] = ()
    unless: tuple[Option, ...] = ()
    """The row holds only while these options keep their defaults. `padding` counts only when it is a string."""
