"""The calls that lost-write and unused-result list by name exist, and do what their cures rely on."""

import pytest
import torch

from torchsan.kinds.lost_write.cures import ALWAYS_COPY
from torchsan.kinds.unused_result.operations import LOOK_IN_PLACE, REPORTED
from torchsan.operators import operator

ARGUMENTS = {
    "diag": "",
    "flip": "0",
    "gather": "1, torch.tensor([[1], [0]])",
    "index_select": "0, torch.tensor([1])",
    "masked_select": "torch.eye(2).bool()",
    "take": "torch.tensor([3, 0])",
}


@pytest.mark.parametrize("name", ALWAYS_COPY)
def test_the_copy_is_put_back(name):
    names = {"torch": torch, "x": torch.arange(1.0, 5).view(2, 2)}
    copying = f"x.{name}({ARGUMENTS[name]})"
    names["part"] = eval(copying, names).neg_()
    assert (names["x"] > 0).all()
    exec(ALWAYS_COPY[name].format(original="x", copy="part", arguments=ARGUMENTS[name]), names)
    assert torch.equal(eval(copying, names), names["part"])


def test_the_calls_that_unused_result_reports_exist():
    assert [name for name in REPORTED if not operator(name).namespaces] == []
    assert {"clamp", "dropout", "resize"} <= LOOK_IN_PLACE and not {"bernoulli", "normal", "sum"} & LOOK_IN_PLACE
    assert {"clone", "index_select", "sum"} <= REPORTED and not {"batch_norm", "cpu", "item", "size"} & REPORTED
