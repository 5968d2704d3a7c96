"""Runs PyTorch's operator samples under protect and watch: `python -m support.operator_sweep JOB STRIDE DEVICE`.

It is a program, since importing the samples changes global flags. It prints what went wrong, as JSON.
"""

import itertools
import json
import sys
import warnings

import torch
from support.oracle import cloning_every_save
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import torchsan
from torchsan.trace.storage_records import record_of

SAMPLES = 4


def is_plain(value):
    return isinstance(value, torch.Tensor) and value.layout is torch.strided


def dtype_for(op, device):
    supported = op.supported_dtypes(device)
    return next((each for each in (torch.float32, torch.int64, torch.complex64) if each in supported), None)


def fresh(sample):
    copy = lambda value: tree_map_only(torch.Tensor, lambda t: t.detach().clone(), value)  # noqa: E731
    return copy(sample.input), copy(sample.args), copy(sample.kwargs)


def gradient_after(write, likes, context):
    """Saves a large tensor, lets `write` loose on offset views of it, and returns the gradient: the saved values."""
    torch.manual_seed(0)
    with context:
        weights, losses, targets = [], [], []
        for like in likes:
            base = torch.arange(2 * like.numel() + 600, device=like.device).remainder(7).add(1).to(like.dtype)
            targets.append(base[301 : 301 + like.numel()].view(like.shape).copy_(like))
            weights.append(torch.ones(len(base), device=like.device, requires_grad=True))
            losses.append((weights[-1] * base).real.sum())
        write(targets)
        return torch.autograd.grad(sum(losses), weights)


def writes_of(op, sample):
    first, args, kwargs = fresh(sample)
    if op.inplace_variant and is_plain(first):
        yield "in place", [first], lambda targets: op.inplace_variant(targets[0], *args, **kwargs)
    if op.supports_out:
        result = op(*fresh(sample)[:1], *args, **kwargs)
        results = tree_leaves(tuple(result) if isinstance(result, tuple) else result)
        if results and all(map(is_plain, results)):
            as_out = (lambda targets: targets[0]) if is_plain(result) else tuple
            likes = [torch.full_like(each, 5) for each in results]
            yield "out=", likes, lambda targets: op(first, *args, **kwargs, out=as_out(targets))


def sweep_writes(op, sample, tally):
    for variant, likes, write in writes_of(op, sample):
        try:
            expected = gradient_after(write, likes, cloning_every_save())
        except Exception:
            continue  # PyTorch itself refuses this sample
        tally.add(f"{op.name} {variant}")
        torch.testing.assert_close(gradient_after(write, likes, torchsan.protect()), expected, equal_nan=True)


def run(op, sample, with_gradients):
    torch.manual_seed(0)
    first, args, kwargs = fresh(sample)
    leaves = [each for each in tree_leaves((first, args)) if is_plain(each) and each.is_floating_point()][:1]
    for leaf in leaves * with_gradients:
        leaf.requires_grad_()
    results = [each for each in tree_leaves(op(first, *args, **kwargs)) if is_plain(each)]
    roots = [each.real.sum() for each in results if each.requires_grad]
    return results, torch.autograd.grad(roots, leaves, allow_unused=True) if roots else ()


def sweep_watch(op, sample, tally):
    for with_gradients in {False, op.supports_autograd}:  # some operators take another path without
        try:
            expected = run(op, sample, with_gradients)
            torch.testing.assert_close(run(op, sample, with_gradients), expected, rtol=0, atol=0, equal_nan=True)
        except Exception:
            continue  # refused, or not repeatable
        tally.add(op.name)
        with torchsan.watch() as report:
            actual = run(op, sample, with_gradients)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
        assert not report.findings and not report.faults, str(report)


def sweep_operands(op, sample, tally):
    """Many calls run without the tracer, on the word of a list. An operand that changes must have its write counted."""
    for variant in filter(None, (op, op.inplace_variant)):
        first, args, kwargs = fresh(sample)
        operands = [each for each in tree_leaves((first, args, kwargs)) if is_plain(each) and record_of(each)]
        before = [(each.clone(), record_of(each)) for each in operands]
        try:
            with torchsan.watch():
                variant(first, *args, **kwargs)
        except Exception:
            continue  # PyTorch itself refuses this sample
        tally.add(op.name)
        for now, (old, record) in zip(operands, before, strict=True):
            has_changed = now.shape == old.shape and not ((now == old) | (now != now)).all()
            assert record.writes or not has_changed or now.stride() != old.stride(), "an operand changed unseen"


def main(job, stride, device):
    warnings.simplefilter("ignore")
    tally, failures = set(), {}
    for op in op_db[::stride]:
        dtype = dtype_for(op, device)
        if dtype is None or "empty" in op.name:
            continue
        samples = list(itertools.islice(op.sample_inputs(device, dtype), 40))
        for sample in samples[:: max(len(samples) // SAMPLES, 1)]:
            try:
                {"writes": sweep_writes, "watch": sweep_watch, "operands": sweep_operands}[job](op, sample, tally)
            except Exception as error:
                failures[f"{op.name}.{op.variant_test_name}"] = f"{type(error).__name__}: {error}"[:300]
    print(json.dumps({"checked": len(tally), "failures": failures}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
