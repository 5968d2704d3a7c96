"""What the interpreter emits as it steps through a program."""

import ast
from collections.abc import Sequence
from typing import Literal, NamedTuple

from torchsan.lint.values import (
    CallArgs,
    Frame,
    GraphNode,
    InPlaceOp,
    Instance,
    ListOrTuple,
    Optimizer,
    ProgramPoint,
    SavedTensor,
    SourceNode,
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

    def created(self, tensor: Tensor, name: str, call: CallArgs) -> None:
        """The factory `torch.<name>`, or `nn.Parameter`, made this tensor."""

    def aliased(self, alias: Tensor, point: ProgramPoint) -> None:
        """`detach()`, `.data` or `.numpy()` made this alias."""

    def read(self, tensors: Sequence[Tensor], operation: str, node: SourceNode) -> None:
        """An operation or a layer uses their values. The name of an in-place operation ends in an underscore."""

    def compared(self, a: Value, b: Value, node: SourceNode) -> None:
        """The program compares the two, or takes their difference."""

    def indexed(self, index: Sequence[Value], node: SourceNode) -> None:
        """A tensor is indexed with these items."""

    def index_passed(self, operation: str, call: CallArgs, position: int, keyword: str) -> None:
        """An operation that takes only an integer tensor as its index finds it at this position or keyword."""

    def result_dropped(self, call: ast.Call, operation: str, is_method: bool) -> None:
        """A statement is one out-of-place call on a tensor."""

    def writing(self, write: InPlaceOp) -> None:
        """An in-place operation is about to run. PyTorch may still refuse it."""

    def writing_items(self, target: Tensor, index: Sequence[Value], value: Value, operation: str) -> None:
        """The statement is about to assign to `target[index]`, under an advanced index. `writing` follows."""

    def refused(self, write: InPlaceOp, reason: Refusal) -> None:
        """PyTorch raises, so the write does not happen."""

    def bound(self, frame: Frame, name: str, value: Value) -> None:
        """A variable of that frame gets this value."""

    def attribute_set(self, owner: Value, name: str, value: Value) -> None:
        """An attribute gets this value."""

    def appending(self, items: ListOrTuple, value: Value, node: ast.Call) -> None:
        """The value is about to be appended to the list."""

    def deep_copying(self, value: Value, node: ast.Call) -> None:
        """`copy.deepcopy` is about to copy it."""

    def serializing(self, value: Value, node: SourceNode) -> None:
        """`torch.save` is about to write it."""

    def loading(self, module: Instance, state_dict: Value | None, node: SourceNode) -> None:
        """`load_state_dict` is about to run."""

    def met_freed_graph(self, backward: Backward, entry: GraphNode, freed: ProgramPoint) -> None:
        """Backward raises in a graph that an earlier one freed. It entered that graph at `entry`."""

    def met_changed_save(self, change: ChangedSave) -> None:
        """Backward needs a saved tensor that has been written since."""

    def backward_ended(self, backward: Backward, nodes: Sequence[GraphNode]) -> None:
        """These are all the nodes behind its roots."""

    def stepped(self, optimizer: Optimizer, point: ProgramPoint) -> None:
        """The optimizer has updated those of its weights that have a gradient."""

    def finished(self) -> None:
        """The program, or the function that is checked alone, has ended."""
