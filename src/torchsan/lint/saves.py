"""What an operation saves for backward: the table of operators, and the conditions that source can settle."""

from collections.abc import Iterator, Mapping

from torchsan.lint.state import ProgramState
from torchsan.lint.values import CallArgs, Const, SavedTensor, Tensor, Value, integer
from torchsan.operators import Layer, Operand, Operator, Save

Operands = Mapping[Operand, Value]

_EACH_FOR_THE_OTHER = (Save(0, 1), Save(1, 0))
_SECOND_OPERAND = ("other", "target", "mat2", "vec", "exponent", "weight")  # its keywords
# With their usual arguments these save no input, so that a hint would nearly always be wrong.
_RARELY_SAVING = ("pad", "interpolate", "adaptive_avg_pool", "AdaptiveAvgPool", "upsample")


def operands_of(row: Operator, call: CallArgs) -> Operands:
    """The arguments by position, as far as that is known."""
    operands: dict[Operand, Value] = dict(enumerate(call.args))
    for keyword, value in call.kwargs.items():
        if keyword in ("index", "mask") and row.index_position is not None:
            operands[row.index_position] = value
        elif keyword in _SECOND_OPERAND and len(call.args) == 1:
            operands.setdefault(1, value)
    return operands


def for_call(row: Operator, call: CallArgs) -> Operator:
    """The row, with those of its possible saves made sure that the arguments of this call settle."""
    if row.name == "norm":
        order = call.get(1, "p")
        is_settled = order is None or bool(integer(order))
    elif row.name in ("conv1d", "conv2d", "conv3d"):
        is_settled = not is_text(call.get(4, "padding"))
    elif row.name == "smooth_l1_loss":
        is_settled = call.get(5, "beta") is None
    elif row.name == "cross_entropy" and "label_smoothing" not in call.kwargs:
        return row._replace(saves_if_contiguous=(Save(1, 0),))
    elif row.name == "matmul":
        return row._replace(saves_if_contiguous=_EACH_FOR_THE_OTHER)
    else:
        return row
    return row._replace(saves=row.saves + row.may_save, may_save=()) if is_settled and call.complete else row


def is_text(value: Value | None) -> bool:
    return isinstance(value, Const) and isinstance(value.value, str)


def save_operands(state: ProgramState, row: Operator | Layer, result: Tensor, operands: Operands, name: str) -> None:
    """Record on the result's node what the row says is saved. `name` is what the user calls the operation."""
    node = result.history.node
    if node is None or not result.history.grad:
        return
    operands = {**operands, "result": result}
    is_sure: dict[Operand, bool] = {}
    for each, holds in _saves(row, operands):
        if each.what in operands and requires_grad(operands.get(each.when)):
            is_sure[each.what] = holds or is_sure.get(each.what, False)
    if is_sure and (row.saves or row.saves_if_contiguous or row.name == "scaled_dot_product_attention"):
        node.has_buffers = True
    for operand, holds in is_sure.items():
        what = _role(row, operand, operands[operand])
        if not (state.mode.autocast and what in ("input", "weight")):  # autocast saves converted copies
            save(state, result, operands[operand], name, what, is_sure=holds)


def _saves(row: Operator | Layer, operands: Operands) -> Iterator[tuple[Save, bool]]:
    """Each save that may happen, and whether it surely does."""
    for each in row.saves:
        yield each, True
    for each in row.saves_if_contiguous:
        yield each, not _may_be_copied(row, operands.get(each.what))
    if row.may_save and not row.name.startswith(_RARELY_SAVING):
        settled = {each.what for each in row.saves + row.saves_if_contiguous}
        yield from ((each, False) for each in row.may_save if each.what not in settled)


def _may_be_copied(row: Operator | Layer, value: Value | None) -> bool:
    """Whether the source shows a layout of which the operation may save a contiguous copy."""
    if not isinstance(value, Tensor):
        return False
    if row.name in ("matmul", "linear", "Linear") and value.shape is not None and len(value.shape) <= 2:
        return False  # only leading axes are folded
    return value.contiguous is False or value.is_partial or value.expanded is not None


def _role(row: Operator | Layer, operand: Operand, value: Value) -> str:
    if isinstance(operand, str):
        return operand
    dtype = value.dtype if isinstance(value, Tensor) else None
    if isinstance(row, Operator) and operand == row.index_position:
        return "mask" if "bool" in row.index_dtypes else "indices"
    return "indices" if row.name == "Embedding" or (dtype == "int" and operand == 1) else "input"


def save(
    state: ProgramState, result: Tensor, tensor: Value, operation: str, what: str = "input", *, is_sure: bool = True
) -> None:
    node = result.history.node
    if node and result.history.grad and isinstance(tensor, Tensor) and tensor.is_tensor and not state.mode.protected:
        doubt = state.mode.grad_doubt
        if not is_sure:
            doubt = f"whether {operation} saves its {what} depends on its arguments, their layout or the device"
        node.saves += (SavedTensor(tensor, len(tensor.storage.writes), operation, what, doubt),)
        node.has_buffers |= is_sure
        state.effects += 1


def requires_grad(value: Value | None) -> bool:
    return isinstance(value, Tensor) and value.history.grad is True
