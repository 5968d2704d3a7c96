"""A variable has to stay a leaf where the program needs its gradient, or may do so out of sight."""

import pytest

from torchsan.source.files import Source
from torchsan.syntax.code import Code
from torchsan.syntax.weights import follows_backward, is_trained


def last_name(text):
    return Code(Source("program.py", f"{text}\nw")).tree.body[-1].value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("w = f()\nprint(w.grad)", True),
        ("w = f()\ntorch.autograd.grad(loss, w)", True),
        ("w = f()\nSGD([w])", True),
        ("optimizer.step()", True),
        ("w = f()\ntorch.cat([x, w])", False),
    ],
)
def test_whether_a_variable_is_trained(text, expected):
    assert is_trained(last_name(text)) is expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("w = f()\nloss.backward()", True),
        ("loss.backward()\nw = f()", False),
        ("loss.backward()\nv, w = 1, f()", False),
    ],
)
def test_only_a_backward_since_the_assignment_counts(text, expected):
    name = last_name(text)
    assert follows_backward(name, name) is expected
