"""Calls a function on a sample and notes what happens."""

import weakref
from collections import defaultdict

import torch


class Observations(defaultdict):
    """For each question, the set of answers that were seen. A question with one answer gives a fact."""

    def __init__(self):
        super().__init__(set)

    def only(self, question):
        answers = self.get(question, ())
        return next(iter(answers)) if len(answers) == 1 else None

    def merge(self, other):
        for question, answers in other.items():
            self[question].update(answers)
        return self


class Packed:
    """Holds a saved tensor for as long as autograd does."""

    def __init__(self, tensor):
        self.tensor = tensor.detach()


def tensors_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def contiguous(tensor):
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def scattered(tensor):
    """A copy with a gap after each element and each row, so that no two axes can be merged."""
    base = tensor.new_zeros([2 * size + 1 for size in tensor.shape])
    return base[tuple(slice(0, 2 * size, 2) for size in tensor.shape)].copy_(tensor.detach()).detach()


def copies(value, layout=contiguous):
    if type(value) is dict:
        return {key: copies(each, layout) for key, each in value.items()}
    if type(value) in (tuple, list):
        return type(value)(copies(each, layout) for each in value)
    return layout(value) if isinstance(value, torch.Tensor) else value


def shares(first, second):
    return first.untyped_storage()._cdata == second.untyped_storage()._cdata


def observe_result(seen, function, args, kwargs):
    """Returns the first tensor of the result, if there is one. A call that PyTorch refuses shows nothing."""
    first = None
    for layout in (contiguous, scattered):
        try:
            given, state = copies(args, layout), torch.get_rng_state()
            result = function(*given, **copies(kwargs))
        except Exception:
            continue
        inputs, outputs = tensors_in(given), tensors_in(result)
        if any(each.layout is not torch.strided for each in outputs):
            continue
        seen["is_random"].add(not torch.equal(state, torch.get_rng_state()))
        seen["returns_tuple"].add(bool(outputs) and isinstance(result, tuple | list))
        if not outputs:
            seen["result"].add("no_tensor")
            continue
        first = outputs[0]
        if given and result is given[0]:
            seen["result"].add("input")
        elif inputs and all(shares(each, inputs[0]) for each in outputs):
            seen["result"].add("view")
        elif any(shares(output, each) for output in outputs for each in inputs):
            seen["result"].add("view_or_copy")
        else:
            seen["result"].add("new")
        if inputs:
            seen["input dtype"].add(str(inputs[0].dtype))
            seen["dtype"].add(str(result.dtype).removeprefix("torch.") if torch.is_tensor(result) else "")
    return first


def observe_autograd(seen, function, args, kwargs, *, weight=None, in_place=False):
    """Lets each operand require grad, alone and then with all others, and notes what the graph holds."""
    floats = [place for place, arg in enumerate(args) if any(each.is_floating_point() for each in tensors_in(arg))]
    if weight is not None:
        floats.append("weight")
    groups = [[each] for each in floats]
    if len(floats) > 1:
        groups.append(floats)
    for layout in (contiguous, scattered):
        for group in groups:
            try:
                saved = _saved_operands(function, copies(args, layout), copies(kwargs), weight, group, in_place)
            except Exception:
                continue
            for when in group:
                if not in_place:
                    seen[f"differentiable {when}"].add(saved is not None)
                for what in [*range(1 if in_place else 0, len(args)), "weight", "result"]:
                    if isinstance(what, int) and args[what] is None:
                        continue
                    if isinstance(what, int) and not torch.is_tensor(args[what]) and what not in (saved or ()):
                        continue  # a number cannot be saved, which says nothing of a tensor in its place
                    question = "in_place" if in_place else layout.__name__
                    seen[f"{question} {what}:{when}"].add(what in (saved or ()))


def _saved_operands(function, args, kwargs, weight, group, in_place):
    """Those that share a version counter with a saved tensor, or None if the result needs no gradient."""
    operands = dict(enumerate(args))
    if weight is not None:
        operands["weight"] = weight.requires_grad_(False)
    for place in group:
        for tensor in tensors_in(operands[place]):
            tensor.requires_grad_(tensor.is_floating_point())
    if in_place:
        args = [args[0].clone(), *args[1:]]
    held = weakref.WeakSet()

    def pack(tensor):
        held.add(packed := Packed(tensor))
        return packed

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed.tensor):
        operands["result"] = tensors_in(function(*args, **kwargs))[0]
    if not operands["result"].requires_grad:
        return None
    saved = set()
    for what, operand in operands.items():
        if torch.is_tensor(operand):
            before = [each.tensor._version for each in held]
            torch.autograd.graph.increment_version(operand)
            if before != [each.tensor._version for each in held]:
                saved.add(what)
    return saved
