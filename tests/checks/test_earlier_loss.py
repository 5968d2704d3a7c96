"""stale-graph names the line where an earlier loss took a tensor that it may have been meant to detach."""

import pytest
import torch

import torchsan
from torchsan.source.lines import lines_at


def test_the_earlier_loss_is_traced_to_the_shared_graph():
    weight, temperature = torch.ones(3, requires_grad=True), torch.ones((), requires_grad=True)
    with pytest.raises(RuntimeError, match="a second time"), torchsan.watch() as report:
        log_prob = weight.log_softmax(0)
        gap = log_prob + 1
        temperature_loss = (temperature * gap).mean()
        temperature_loss.backward()
        actor_loss = log_prob.mean()
        actor_loss.backward()
    [place] = [each.location for each in report.findings[0].related if each.role == "forward"]
    assert lines_at(place)[place.line - 1].strip() == "gap = log_prob + 1"
