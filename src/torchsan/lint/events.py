"""What the interpreter emits as it steps through a program."""

import ast
from collections.abc import Sequence
from typing import Literal, NamedTuple

from torchsan.lint.values import (
    AstNode,
    CallArgs,
    Frame,
    GraphNode,
    InPlaceOp,
    Instance,
    ListValue,
    Optimizer,
    ProgramPoint,
    SavedTensor,
    Tensor,
    Value,
)

Refusal = Literal["inference", "leaf", "view"]


class Backward(NamedTuple):
    """One backward pass. It is assumed, not written, where the roots are what a module's `forward` returns."""

    point: ProgramPoint
    roots: Sequence[Tensor]
    is_assumed: bool = False


class ChangedSave(NamedTuple):
    """Backward needs a tensor that `node` saved, and that has been written since."""

    backward: Backward
    node: GraphNode
    save: SavedTensor
    writes: Sequence[InPlaceOp]
    counted: InPlaceOp | None
    """The first write that moved the tensor's version. If there is one, PyTorch raises."""


class Listener:
    """Each method is one event. Override those that you need, and leave the values that they pass unchanged."""

    def after_creation(self, tensor: Tensor, name: str, call: CallArgs) -> None:
        """The factory `torch.<name>`, or `nn.Parameter`, made this tensor."""

    def after_alias(self, alias: Tensor, point: ProgramPoint) -> None:
        """`detach()`, `.data` or `.numpy()` made this alias."""

    def on_read(self, tensors: Sequence[Tensor], operation: str, node: AstNode) -> None:
        """An operation or a layer uses their values. The name of an in-place operation ends in an underscore."""

    def on_comparison(self, a: Value, b: Value, node: AstNode) -> None:
        """The program compares the two, or takes their difference."""

    def on_index(self, index: Sequence[Value], node: AstNode) -> None:
        """A tensor is indexed with these items."""

    def on_index_argument(self, operation: str, call: CallArgs, position: int, keyword: str) -> None:
        """An operation that takes only an integer tensor as its index finds it at this position or keyword."""

    def on_dropped_result(self, call: ast.Call, operation: str, tensor: Tensor, is_method: bool) -> None:
        """A statement is one out-of-place call on this tensor."""

    def before_write(self, write: InPlaceOp) -> None:
        """An in-place operation is about to run. PyTorch may still refuse it."""

    def before_indexed_write(self, target: Tensor, index: Sequence[Value], value: Value, operation: str) -> None:
        """The statement is about to assign to `target[index]`, under an advanced index. `before_write` follows."""

    def write_refused(self, write: InPlaceOp, reason: Refusal) -> None:
        """PyTorch raises, so the write does not happen."""

    def on_name_assignment(self, frame: Frame, name: str, value: Value) -> None:
        """A variable of that frame gets this value."""

    def on_attribute_assignment(self, owner: Value, name: str, value: Value) -> None:
        """An attribute gets this value."""

    def before_append(self, items: ListValue, value: Value, node: ast.Call) -> None:
        """The value is about to be appended to the list."""

    def before_deepcopy(self, value: Value, node: ast.Call) -> None:
        """`copy.deepcopy` is about to copy it."""

    def before_torch_save(self, value: Value, node: AstNode) -> None:
        """`torch.save` is about to write it."""

    def before_load_state_dict(self, module: Instance, state_dict: Value | None, node: AstNode) -> None:
        """`load_state_dict` is about to run."""

    def before_to_empty(self, module: Instance, node: AstNode) -> None:
        """`to_empty` is about to give the module new, unwritten memory."""

    def on_freed_graph(self, backward: Backward, entry: GraphNode, freed: ProgramPoint) -> None:
        """Backward raises in a graph that an earlier one freed. It entered that graph at `entry`."""

    def on_changed_save(self, change: ChangedSave) -> None:
        """Backward needs a saved tensor that has been written since."""

    def after_backward(self, backward: Backward, nodes: Sequence[GraphNode]) -> None:
        """These are all the nodes behind its roots."""

    def after_step(self, optimizer: Optimizer, point: ProgramPoint) -> None:
        """The optimizer has updated those of its weights that have a gradient."""

    def at_end(self) -> None:
        """The program, or the function that is checked alone, has ended."""
