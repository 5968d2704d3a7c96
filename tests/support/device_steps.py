"""Steps of correct programs on a CUDA device. Each function sets one up, and returns it to be called many times."""

import contextlib

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchsan

BLOCKS = [torchsan.watch, torchsan.protect]


def added_syncs(syncs, make, block, *, skip=0, times=1):
    """In the runs after the first `skip`, beyond the program's own. `syncs(step, times)` counts them."""
    counts = []
    for context in block(), contextlib.nullcontext():
        with context as report:
            step = make()
            syncs(step, skip)
            counts.append(syncs(step, times))
        assert report is None or not report.faults
    return counts[0] - counts[1]


def training(model, inputs, forward=None, kind=torch.optim.AdamW, **options):
    model, optimizer = model.cuda(), kind(model.parameters(), **options)
    inputs, labels = inputs.cuda(), torch.zeros(len(inputs), dtype=torch.long, device="cuda")

    def step():
        optimizer.zero_grad()
        F.cross_entropy((forward or nn.Module.__call__)(model, inputs).flatten(1), labels).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return step


def cnn():
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(inplace=True), nn.Dropout()
    return training(nn.Sequential(*layers), torch.randn(2, 1, 5, 5), fused=True)


def transformer():
    return training(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), torch.randn(2, 3, 4))


def checkpointed(reentrant):
    def forward(model, x):
        mask = torch.ones_like(x)
        return checkpoint(lambda x, mask: model(x) * mask, x.requires_grad_(), mask, use_reentrant=reentrant)

    return training(
        nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), torch.randn(2, 4), forward, torch.optim.SGD
    )


def outputs_of_a_cuda_graph():
    w, pool = torch.ones(8, device="cuda", requires_grad=True), torch.ones(8, device="cuda")

    def step():  # as `mode="reduce-overhead"` builds them
        storage = torch._C._construct_storage_from_data_pointer(pool.data_ptr(), pool.device, pool.nbytes)
        (w * torch.empty(0, device="cuda").set_(storage)).sum().backward()

    return step


ORDINARY = {
    "cnn": cnn,
    "transformer": transformer,
    "checkpoint": lambda: checkpointed(False),
    "reentrant checkpoint": lambda: checkpointed(True),
    "outputs of a CUDA graph": outputs_of_a_cuda_graph,
}


def cache_update():
    cache, at, new = torch.zeros(8, 4, device="cuda"), torch.arange(2, device="cuda"), torch.ones(2, 4, device="cuda")
    return lambda: cache.index_copy_(0, at, new)


def indices_on_the_host():
    table, values = torch.zeros(4, 4, device="cuda"), torch.arange(3.0, device="cuda")

    def step():
        table[[0, 1, 3], np.arange(3)] = values
        table[torch.arange(3), 0] = values

    return step


def repeats_in_a_bin_that_is_cut_off():
    at, values = torch.tensor([0, 3, 3], device="cuda"), torch.arange(3.0, device="cuda")
    return lambda: torch.zeros(4, device="cuda").scatter_(0, at, values)[:3].sum()


def half_filled_buffer():
    buffer = torch.empty(8, 4, device="cuda")
    buffer[:2] = 1
    return lambda: buffer[:2] * 2


def buffer_filled_by_mask():
    mask = torch.arange(4, device="cuda") > 1
    return lambda: torch.empty(4, device="cuda").masked_fill_(mask, 1).masked_fill_(~mask, 2).sum()


def with_a_save(write):
    def make():
        w, mask = torch.ones(64, device="cuda", requires_grad=True), torch.arange(64, device="cuda") > 60

        def step():
            y = w + 0
            loss = y[:8].sin().sum() + y[8:].sum()
            write(y, mask)
            loss.backward()

        return step

    return make


def source_in_the_same_storage():
    x, order = torch.zeros(8, device="cuda"), torch.arange(4, device="cuda")
    return lambda: x[::2].__setitem__(order, x[1::2])


def expanded_everywhere():
    x, columns = torch.zeros(1, 4, device="cuda").expand(3, 4), torch.arange(2, device="cuda")
    return lambda: x.index_fill_(1, columns, 1)


def frozen_teacher():
    teacher, x = nn.Linear(2, 2).cuda(), torch.ones(2, device="cuda")
    return torchsan.frozen(teacher)(lambda: teacher(x))


UNUSUAL = {
    "cache update": cache_update,
    "repeats in a bin": repeats_in_a_bin_that_is_cut_off,
    "half-filled buffer": half_filled_buffer,
    "buffer filled by mask": buffer_filled_by_mask,
    "masked write beside a save": with_a_save(lambda y, mask: y.data.masked_fill_(mask, 0)),
    "write that changes nothing": with_a_save(lambda y, _: y.data.clamp_(min=0)),
    "new data with the same values": with_a_save(lambda y, _: setattr(y, "data", y.data.clone())),
    "address taken": with_a_save(lambda y, _: y.data_ptr()),
    "array interface taken": with_a_save(lambda y, _: y.detach().__cuda_array_interface__),
    "source in the same storage": source_in_the_same_storage,
    "expanded target": expanded_everywhere,
    "frozen teacher": frozen_teacher,
}
