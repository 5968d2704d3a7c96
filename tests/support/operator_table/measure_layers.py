"""Observes each layer as built by default, and then with one option changed at a time."""

import inspect
import itertools

import torch
from support.operator_table.names import public_layers
from support.operator_table.observations import Observations, observe_autograd, observe_result, tensors_in
from support.operator_table.text import layer_facts

REQUIRED = {
    "dim": 1,
    "unflattened_size": (2, 2),
    "num_heads": 2,
    "nhead": 2,
    "num_groups": 2,
    "threshold": 0.1,
    "cutoffs": [2],
    **dict.fromkeys(["kernel_size", "output_size", "size", "padding", "norm_type", "groups"], 2),
    **dict.fromkeys(["upscale_factor", "downscale_factor"], 2),
}
# What keeps a layer small, or must be given though it has a default.
GIVEN = {"d_model": 4, "nhead": 2, "dim_feedforward": 4, "num_encoder_layers": 1, "num_decoder_layers": 1}
GIVEN |= {"scale_factor": 2.0, "output_ratio": 0.5}
OTHER_VALUES = {
    "padding": ["same"],
    "padding_mode": ["circular", "reflect"],
    "reduction": ["none", "sum"],
    "p": [0, 1],
    "mode": ["bilinear", "sum", "max"],
    "approximate": ["tanh"],
    "nonlinearity": ["relu"],
    "num_layers": [2],
    "proj_size": [2],
    "max_norm": [1.0],
    "label_smoothing": [0.1],
    "beta": [0.0],
    "start_dim": [0, -1],
}
SHAPES = [(4,), (4, 4), (4, 4, 4), (4, 4, 4, 4), (2, 4, 4, 4, 4)]


class Calls(torch.overrides.TorchFunctionMode):
    """Lists the outermost calls that return a tensor."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if any(each.dim() or each.is_floating_point() for each in tensors_in(result)):
            self.calls.append((function.__name__, args, result))
        return result


def parameters_of(cls):
    """The constructor's, by name. The recurrent layers hide theirs behind `*args`."""
    if cls in (torch.nn.RNN, torch.nn.GRU, torch.nn.LSTM):
        parameters = inspect.signature(torch.nn.RNNBase).parameters
        return {name: each for name, each in parameters.items() if name != "mode"}
    parameters = inspect.signature(cls.__init__).parameters
    named = {
        name: each for name, each in parameters.items() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }
    return {name: each for name, each in named.items() if name != "self"}


def build(cls, **options):
    parameters = parameters_of(cls)
    required = {name: REQUIRED.get(name, 4) for name, each in parameters.items() if each.default is each.empty}
    return cls(**required | {name: GIVEN[name] for name in parameters if name in GIVEN} | options)


def inputs_for(cls):
    parameters = list(inspect.signature(cls.forward).parameters.values())[1:]
    count = sum(each.default is each.empty for each in parameters)
    for shape in SHAPES:
        floats = [torch.rand(shape) for _ in range(count)]
        yield floats
        if count == 1:
            yield [torch.ones(shape, dtype=torch.int64)]
        if count == 2:
            yield [floats[0], torch.ones(shape, dtype=torch.int64)]
            yield [floats[0], torch.ones(shape[:1] + shape[2:], dtype=torch.int64)]


def observe(cls, **options):
    seen = Observations()
    for args, is_training in itertools.product(list(inputs_for(cls)), (True, False)):
        try:
            module = build(cls, **options).train(is_training)
            module(*args)  # which gives a lazy layer its weights
            with Calls() as mode:
                result = module(*args)
        except Exception:
            continue
        is_one_call = len(mode.calls) == 1 and mode.calls[0][2] is result
        is_in_order = is_one_call and [*map(id, mode.calls[0][1][: len(args)])] == [*map(id, args)]
        seen["function"].add(mode.calls[0][0] if is_in_order else "")
        weight = next(module.requires_grad_(False).parameters(), None)
        seen["has_weights"].add(weight is not None)
        observe_result(seen, module, args, {})
        observe_autograd(seen, module, args, {}, weight=weight)
    return seen


def breaks(name, seen, other):
    """Whether the other observations take a fact from the row. Losing a fact that was never sure does not count."""
    merged = Observations().merge(seen).merge(other)
    before, after = layer_facts(name, seen), layer_facts(name, merged)
    for column, value in before.items():
        if isinstance(value, list):
            if column != "may_save" and not set(value) <= set(after[column]):
                return True
        elif value and value != after[column]:
            return True
    return other.only("returns_tuple") is True and not before["returns_tuple"]


def measure():
    rows = {}
    for name, cls in public_layers().items():
        if name in ("Sequential", "DataParallel"):  # they do what their children do
            rows[name] = Observations()
            continue
        seen = rows[name] = observe(cls)
        for option in parameters_of(cls).keys() & {"output_size", "kernel_size", "norm_type"}:
            seen.merge(observe(cls, **{option: 1}))  # for which there may be a shortcut
        for position, (option, parameter) in enumerate(parameters_of(cls).items()):
            if option == "inplace":
                seen["inplace_position"].add(position)
                continue
            values = [not parameter.default] if isinstance(parameter.default, bool) else OTHER_VALUES.get(option, [])
            if option in ("reduce", "size_average"):
                values = [False]
            if seen.get("result") and any(breaks(name, seen, observe(cls, **{option: each})) for each in values):
                is_positional = parameter.kind is not parameter.KEYWORD_ONLY and cls is not torch.nn.RNN
                seen["unless"].add(f"{option}:{position}" if is_positional else option)
    return rows
