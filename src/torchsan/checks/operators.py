"""What a call does with its tensors, going by its name."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor

from torchsan.trace.events import Call, tensors_in
from torchsan.trace.storage_records import StorageRecord, existing_record

MATRIX_PRODUCTS = frozenset({"addbmm", "addmm", "addmv", "baddbmm", "bmm", "matmul", "mm", "mv"})
CONVERSIONS = frozenset(
    {"bfloat16", "bool", "byte", "cpu", "cuda", "double", "float", "half", "int", "long", "to", "type", "type_as"}
)
RESHAPES = frozenset({"contiguous", "flatten", "ravel", "reshape", "reshape_as"})
FILLS = frozenset(
    {"bernoulli_", "constant_", "exponential_", "fill_", "normal_", "ones_", "random_", "uniform_", "zero_", "zeros_"}
    | {"kaiming_normal_", "kaiming_uniform_", "orthogonal_", "trunc_normal_", "xavier_normal_", "xavier_uniform_"}
    | {"dirac_", "eye_", "log_normal_", "sparse_"}
)
"""They overwrite a tensor without looking at it."""

_SUMMARIES = frozenset(
    {"amax", "amin", "argmax", "argmin", "cumsum", "logsumexp", "max", "mean", "median", "min", "norm", "prod", "std"}
    | {
        "sum",
        "var",
        "cumprod",
        "sort",
        "argsort",
        "linalg_norm",
        "linalg_vector_norm",
        "normalize",
        "softmax",
        "log_softmax",
        "topk",
    }
)
_LAYERS = frozenset(
    {"addr", "bilinear", "cdist", "cosine_similarity", "dot", "einsum", "linear", "outer", "tensordot"}
    | {"batch_norm", "group_norm", "layer_norm", "rms_norm", "scaled_dot_product_attention"}
    | {f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)}
    | {"gru", "lstm", "rnn_relu", "rnn_tanh", "gru_cell", "lstm_cell", "rnn_relu_cell", "rnn_tanh_cell"}
    | {"instance_norm", "interpolate", "multi_head_attention_forward", "prelu", "inverse", "linalg_inv"}
    | {f"{kind}_pool{axes}d" for kind in ("avg", "max", "adaptive_avg", "adaptive_max") for axes in (1, 2, 3)}
    | {"binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy"}
)
# Pointwise, but they only pass an element on, or ask whether it is garbage.
_NO_ARITHMETIC = frozenset(
    {"clone", "copy", "fill", "isfinite", "isinf", "isnan", "masked_fill", "nan_to_num", "where", "eq", "ne", "equal"}
)
_SPELLINGS = {
    "rsub": "sub",
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "and": "bitwise_and",
    "or": "bitwise_or",
}


@cache
def plain_name(name: str) -> str:
    """`add` for `add_`, `__iadd__` and `__radd__`."""
    if name.startswith(("__i", "__r")) and hasattr(Tensor, f"__{name[3:]}"):
        name = name[3:]
    name = name.strip("_")
    return _SPELLINGS.get(name, name)


@cache
def is_pointwise(name: str) -> bool:
    packet: Any = getattr(torch.ops.aten, name, None) if name.isidentifier() else None
    overloads = packet.overloads() if callable(packet) and packet is not None else []
    return name == "floor_divide" or any(torch.Tag.pointwise in getattr(packet, each).tags for each in overloads)


@cache
def is_arithmetic(name: str) -> bool:
    name = plain_name(name)
    if name.endswith("_loss") or name in ("kl_div", "pairwise_distance"):
        return True
    return name in _SUMMARIES | _LAYERS | MATRIX_PRODUCTS or (name not in _NO_ARITHMETIC and is_pointwise(name))


def only_makes_a_view(call: Call, record: StorageRecord) -> bool:
    results = list(tensors_in(call.result))
    return call.target is None and bool(results) and all(existing_record(each) is record for each in results)


def only_takes_the_shape(call: Call) -> bool:
    return call.name.endswith("_like") or call.name.startswith("new_")


def writes_to(call: Call, record: StorageRecord) -> bool:
    return any(existing_record(each) is record for each in tensors_in(call.target))
