"""Runs the modules of PyTorch's own module_db plain, watched and protected, and prints the outcome as JSON.

    python -m support.module_db DEVICE [MODULE...]

It needs a process of its own, because importing the database freezes the flags of torch.backends.
"""

import copy
import json
import sys
import traceback
import warnings

import torch
from support.sameness import assert_undisturbed, seeded
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map


def fresh(value):
    if isinstance(value, torch.Tensor):
        return value.detach().clone().requires_grad_(value.requires_grad)
    return copy.deepcopy(value) if isinstance(value, torch.nn.Module) else value


def program_for(info, sample, device, is_training, has_grad):
    def program():
        built, given = sample.constructor_input, sample.forward_input
        args, kwargs = tree_map(fresh, (built.args, built.kwargs))
        module = info.module_cls(*args, **kwargs).to(device, torch.float32).train(is_training)
        # By identity, since self-attention's fast path needs one object thrice.
        originals = [each for each in tree_leaves((given.args, given.kwargs)) if torch.is_tensor(each)]
        leaves = {id(each): fresh(each) for each in originals}
        copies = {key: leaf.clone() for key, leaf in leaves.items()}  # on which a module may work in place
        args, kwargs = tree_map(lambda each: copies.get(id(each), each), (given.args, given.kwargs))
        with torch.set_grad_enabled(has_grad):
            outputs = [each for each in tree_leaves(module(*args, **kwargs)) if torch.is_tensor(each)]
        if differentiable := [each for each in outputs if each.requires_grad]:
            torch.autograd.backward(differentiable, [torch.randn_like(each) for each in differentiable])
        return outputs, dict(module.state_dict()), [each.grad for each in (*module.parameters(), *leaves.values())]

    return program


def sweep(device, names):
    outcome = {"compared": {}, "failures": [], "refused by PyTorch": []}
    for info in module_db:
        name = info.module_cls.__name__
        if names and name not in names:
            continue
        # Without gradients, the attention layers take their fast paths.
        for is_training, has_grad in ((True, True), (False, True), (False, False)):
            torch.manual_seed(0)
            samples = info.module_inputs_func(
                info, device=device, dtype=torch.float32, requires_grad=has_grad, training=is_training
            )
            # The attention layers have most of the samples, and are slow on the stand-in device.
            every = max(len(samples) // 10, 1) | 1 if "simcuda" in sys.modules else 1
            for number, sample in list(enumerate(samples))[::every]:
                if sample.forward_input is None:
                    continue
                label = f"{name} #{number} {sample.desc} training={is_training} grad={has_grad}"
                program = program_for(info, sample, device, is_training, has_grad)
                try:
                    expected = seeded(program)
                except Exception as error:
                    outcome["refused by PyTorch"].append(f"{label}: {error}")
                    continue
                try:
                    assert_undisturbed(program, expected)
                except Exception:
                    outcome["failures"].append(f"{label}\n{traceback.format_exc()}")
                outcome["compared"][name] = outcome["compared"].get(name, 0) + 1
    outcome["modules"] = names or sorted({info.module_cls.__name__ for info in module_db})
    return outcome


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(sweep(sys.argv[1], sys.argv[2:])))
