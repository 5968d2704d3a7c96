"""No help puts the result of a dropped `torch.where` in place of its mask."""

import torch

import torchsan


def test_the_mask_is_not_assigned_to():
    x = torch.arange(3.0)
    mask = x > 0
    with torchsan.watch() as report:
        torch.where(mask, x, -x)
        x[mask] = 1
    [hint] = report.hints
    assert not [line for line in hint.help if "`mask = " in line]
