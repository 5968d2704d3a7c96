"""Recognises autograd nodes by their names, since PyTorch exports none of their classes."""

from __future__ import annotations

from typing import Any

_LINEAR = frozenset(
    {"Add", "Sub", "Neg", "Sum", "Mean", "View", "Reshape", "Squeeze", "Unsqueeze", "ToCopy", "Clone", "Stack"}
)


def is_accumulator(node: Any) -> bool:
    """Whether the node adds a gradient to a leaf's `.grad`."""
    return type(node).__name__ == "AccumulateGrad"


def is_reentrant_checkpoint(node: Any) -> bool:
    """Whether the node is that of `checkpoint(..., use_reentrant=True)`, or of a library's copy of it."""
    return type(node).__name__ == "CheckpointFunctionBackward" and "run_function" in vars(node)


def is_compiled(node: Any) -> bool:
    """Whether the node is the backward of a whole graph from `torch.compile`."""
    return type(node).__name__ == "CompiledFunctionBackward"


def is_lookup(node: Any) -> bool:
    """Whether the node picks rows by indices, which are data although they are no operand of the graph."""
    return node.name().partition("Backward")[0] in ("Embedding", "EmbeddingBag", "Index", "IndexSelect")


def is_linear(node: Any) -> bool:
    """Whether the node only adds or rearranges its inputs, or scales its first operand by a constant."""
    name = node.name().partition("Backward")[0]
    if name in ("Mul", "Div"):
        first, *others = (each for each, _ in node.next_functions)
        return first is not None and all(each is None for each in others)
    return name in _LINEAR
