#: exhaustive
from collections import namedtuple

import torch
from torch import nn

Record = namedtuple("Record", "step spread")


def note(records, step, y):
    records.append(Record(step, y.abs().mean()))  # blamed by run
    #> records.append(Record(step, y.detach().abs().mean()))


def train(model):
    history = []
    for step in range(10):
        y = model(torch.randn(4, 3))
        y.square().mean().backward()
        note(history, step, y)
    model.eval()
    print(history[0].spread.requires_grad)


train(nn.Linear(3, 1))
