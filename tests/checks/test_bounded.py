"""The checks keep nothing for each step, and keep none of the program's tensors alive."""

import gc
import weakref

import numpy as np
import torch
from torch import nn

import torchsan


def test_a_loop_that_exercises_every_check_leaves_nothing_behind():
    model, target = nn.Linear(3, 3), nn.Linear(3, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    live, table, frame = model.state_dict(), torch.zeros(4, 3), np.zeros(3, dtype=np.float32)
    cache = torch.empty(1000, 3)

    def train(steps):
        for step in steps:
            frame[:] = step % 3
            x = [torch.from_numpy(frame).clone(), torch.zeros(3).expand(2, 3)[0]]
            cache[step] = x[0]
            rows = table[[0, 2]]
            rows += cache[: step + 1].mean(0)
            table[[0, 2]] = rows.tanh()
            out = model(torch.stack(x))
            logged = torch.tensor([out.sum(), out.mean()])
            optimizer.zero_grad()
            (out - target(x[0]).detach() * logged.tanh()[0]).square().mean().backward()
            optimizer.step()
            target.load_state_dict(live)
            optimizer.state_dict()
        gc.collect()
        return len(gc.get_objects())

    with torchsan.watch() as report:
        # The rings of recent events fill first. A call from a second place would be studied as a new loop.
        early, late = map(train, (range(450), range(450, 750)))
    assert (report.findings, report.faults) == ([], [])
    assert late - early < 150


def test_a_function_s_variables_die_when_they_are_deleted():
    with torchsan.watch() as report:
        table, spare = torch.zeros(4), torch.ones(2)
        gone = weakref.ref(spare)
        table[[0, 1]].add_(spare)
        table[[1, 1]] += spare
        table.clamp(max=0.5)
        table.tolist()
        del spare
        assert gone() is None
    assert {each.kind for each in report.findings} == {"lost-write", "duplicate-index", "unused-result"}
