"""The other names of operators, which are mostly Python's special methods."""

FOREACH = "_foreach_"
"""With this before its name, an operator takes lists of tensors, and works on each in turn."""

_BINARY = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "div": "div",
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}

AUGMENTED = {f"__i{special}__": name for special, name in _BINARY.items()}
"""These write in place. Tensors have no `__imatmul__`, so `x @= y` only binds the name anew."""

REFLECTED = {f"__r{special}__": name for special, name in _BINARY.items()} | {"__rmatmul__": "matmul"}
"""These take their two operands in the other order."""

SPECIAL_METHODS = {
    **{f"__{special}__": name for special, name in _BINARY.items()},
    **{f"__{name}__": name for name in ("abs", "neg", "matmul", "eq", "ne", "lt", "le", "gt", "ge")},
    "__invert__": "bitwise_not",
    "__pos__": "positive",
    **AUGMENTED,
    **REFLECTED,
}

OTHER_SPELLINGS = SPECIAL_METHODS | {"log_sigmoid": "logsigmoid", "_threshold": "threshold"}
"""Also the two functions of torch.nn.functional whose `__name__` is not their public name."""
