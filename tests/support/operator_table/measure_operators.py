"""Observes each operator on PyTorch's own samples. Importing those changes global flags."""

import contextlib
import inspect
import itertools
import random
from collections import defaultdict
from functools import partial

import torch
from support.operator_table import judgments
from support.operator_table.names import public_operators
from support.operator_table.observations import Observations, copies, observe_autograd, observe_result, tensors_in
from torch.testing._internal.common_methods_invocations import op_db

SAMPLES = {torch.float32: 120, torch.float64: 2, torch.int64: 2, torch.complex64: 2}
SWAPPED_IN_OP_DB = ("where", "embedding", "embedding_bag", "polygamma", "special_polygamma")
PREFERENCE = ["Tensor", "torch", "F", "init", "linalg", "special", "fft"]  # the last one that has a name is measured


def own_samples(name, x):
    """Arguments for what op_db lacks, or has only in some forms."""
    image, matrix = x.repeat(2, 2, 2, 2), x.repeat(2, 2)
    groups = {
        "type_as": [(x, x.clone()), (x, x.half()), (x, x.bool())],
        "to view": [(x, torch.int32), (x, x.dtype)],
        "new_tensor": [(x, [1.0])],
        "tensor __deepcopy__": [(x,), (x, {})],
        "is_same_size is_set_to": [(x, x.clone())],
        "dropout1d": [(matrix, 0.5), (matrix, 0.5, False)],
        "lp_pool1d": [(matrix, 2, 2)],
        "adaptive_avg_pool2d adaptive_max_pool2d max_pool2d avg_pool2d": [(image, 1)],
        "nll_loss": [(image, torch.zeros(2, 4, 4, dtype=torch.int64))],
        "all any": [(x.real.byte(),)],
        "pairwise_distance dist cdist": [(x, x + 1, 0.0), (x, x + 1, 1.0)],
        "lp_pool2d lp_pool3d": [(image, 2, 2)],
        "gumbel_softmax": [(x,), (x, 1.0, True)],
        "poisson": [(x,)],
        "rand randperm hann_window hamming_window bartlett_window blackman_window fft_fftfreq fft_rfftfreq": [(3,)],
        "max min": [(x, x + 1)],
        "pow": [(x, 0), (x, 1), (2, x)],
        "norm linalg_norm linalg_vector_norm": [(x, 0), (x, 1)],
        "linalg_matrix_power matrix_power": [(x, 0), (x, 1)],
        "cross_entropy": [(x, x.clone()), (x, x.clone(), None, None, -100, None, "mean", 0.1)],
    }
    return [(args, {}) for names, samples in groups.items() if name in names.split() for args in samples]


def samples_of(name, infos, dtype):
    yield from own_samples(name, torch.tensor([[1, 2], [3, 5]], dtype=dtype))
    for info in infos:
        if dtype not in info.supported_dtypes("cpu"):
            continue
        torch.default_generator.manual_seed(0)
        random.seed(0)
        try:
            samples = list(itertools.islice(info.sample_inputs("cpu", dtype, set_seed=False), SAMPLES[dtype]))
        except Exception:
            continue
        if len(samples) > 24:
            samples = random.Random(0).sample(samples, 24)
        for sample in samples:
            args = [sample.input, *sample.args]
            if name in SWAPPED_IN_OP_DB and len(args) > 1:
                args[:2] = args[1], args[0]
            tensors = tensors_in((args, sample.kwargs))
            is_plain = all(each.layout is torch.strided and 0 < each.numel() < 20_000 for each in tensors)
            if is_plain and not sample.kwargs.get("inplace"):
                yield args, sample.kwargs


def observe_arithmetic(seen, args, result):
    """Moving elements cannot make a value that no argument holds."""
    inputs = [each.flatten().float() for each in tensors_in(args) if not each.is_complex()]
    if (
        True not in seen["new values"]
        and inputs
        and result is not None
        and not result.is_complex()
        and result.device.type == "cpu"
    ):
        seen["new values"].add(not torch.isin(result.float(), torch.cat([torch.zeros(1), *inputs])).all().item())


def observe_index(seen, function, args, kwargs):
    def accepts(place, dtype):
        given = copies(list(args))
        given[place] = given[place].to(getattr(torch, dtype))
        try:
            function(*given, **kwargs)
        except Exception:
            return False
        return True

    if -1 in seen["index"]:
        return
    places = [place for place, arg in enumerate(args) if torch.is_tensor(arg) and not arg.is_floating_point()]
    if places and not accepts(places[0], "float32"):
        accepted = {each for each in ("bool", "uint8", "int32", "int64") if accepts(places[0], each)}
        seen["index_dtypes"] |= accepted
        if accepted:
            seen["index"].add(places[0])
    else:
        seen["index"].add(-1)


def observe_schema(seen, name):
    packet = getattr(torch.ops.aten, name.removeprefix("_foreach_"), None)
    if not hasattr(packet, "overloads"):
        return
    for overload in [getattr(packet, each) for each in packet.overloads()]:
        schema = overload._schema
        if torch.Tag.pointwise in overload.tags:
            seen["is_pointwise"].add(True)
        if torch.Tag.nondeterministic_seeded in overload.tags:
            seen["is_random"].add(True)
        if any(each.alias_info and not each.alias_info.is_write for each in schema.returns):
            seen["may alias"].add("Tensor" in str(schema.arguments[0].type))


def observe_without_arguments(seen, function):
    """A property or method of Tensor that has no samples shows at least whether it gives a tensor."""
    for tensor in (torch.ones(2, 2), torch.ones(1, 1, dtype=torch.int64)):
        probe = Observations()
        observe_result(probe, function, [tensor], {})
        seen["result"] |= probe["result"]


def measure():
    infos, functions, rows = defaultdict(list), {}, defaultdict(Observations)
    for info in op_db:
        for each in (info, *info.aliases):
            infos[each.name.removeprefix("nn.functional.").replace(".", "_")].append(info)
    for namespace, name, value in sorted(public_operators(), key=lambda each: PREFERENCE.index(each[0])):
        rows[name]["namespaces"].add(namespace)
        rows[name]["is_property"].add(not callable(value))
        functions[name] = value if callable(value) else value.__get__
    for name, seen in rows.items():
        function = functions[name]
        for alias in {name, *(info.name for info in infos[name])}:
            observe_schema(seen, alias)
        if name.endswith("_") and not name.endswith("__"):
            if name in judgments.FILLS and not name.startswith("_"):
                for args in ([torch.ones(2, 2)], [torch.ones(2, 2), 0.5]):
                    observe_result(seen, function, args, {})
            continue
        in_place = functions.get(f"{name}_") if f"{name}_" not in judgments.NOT_TWINS else None
        if in_place and "init" in rows[f"{name}_"]["namespaces"]:
            in_place = None
        with contextlib.suppress(TypeError, ValueError):
            seen["inplace_position"].add(list(inspect.signature(function).parameters).index("inplace"))
            in_place = partial(function, inplace=True)
        for dtype in SAMPLES:
            for args, kwargs in samples_of(name, infos[name], dtype):
                result = observe_result(seen, function, args, kwargs)
                if dtype is torch.float32 and result is not None:
                    observe_arithmetic(seen, args, result)
                    observe_index(seen, function, args, kwargs)
                if dtype.is_floating_point and result is not None:
                    observe_autograd(seen, function, args, kwargs)
                    if in_place:
                        observe_autograd(seen, in_place, args, kwargs, in_place=True)
        if not seen["result"] and "Tensor" in seen["namespaces"] and name not in ("grad", "__iter__"):
            observe_without_arguments(seen, function)
    return rows
