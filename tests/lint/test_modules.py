"""Wrapped, frozen and hooked modules, and objects that only look like tensors."""

import pytest
from support.lint import execute, findings_in


def verdicts(code):
    return ["hint" if finding.is_hint else finding.kind for finding in findings_in(code)]


def assert_raises_and_is_found(code, kind):
    with pytest.raises(RuntimeError):
        execute(code)
    assert verdicts(code) == [kind]


def test_a_variable_is_detached_and_shares_memory():
    start = "from torch.autograd import Variable\nw = torch.ones(2, requires_grad=True)\ny = w.exp()\n"
    clean = start + "Variable(y, requires_grad=True).exp().sum().backward()\ny.sum().backward()"
    execute(clean)
    assert verdicts(clean) == []
    assert_raises_and_is_found(start + "v = Variable(y)\nv += 1\ny.sum().backward()", "saved-overwritten")
    assert_raises_and_is_found(start + "v = Variable(y, requires_grad=True)\nv += 1", "leaf-write")


@pytest.mark.parametrize(
    "wrapper", ["nn.DataParallel", "nn.utils.spectral_norm", "nn.utils.parametrizations.weight_norm"]
)
def test_a_wrapped_layer_is_followed(wrapper):
    start = f"net = {wrapper}(nn.Linear(2, 2))\nx = torch.ones(2, 2, requires_grad=True)\nloss = net(x).sum()\n"
    step = "loss.backward(retain_graph=True)\ntorch.optim.SGD(net.parameters(), lr=1).step()\n"
    assert_raises_and_is_found(start + step + "loss.backward()", "stale-weights")


def test_a_normalised_weight_is_no_leaf():
    code = "net = nn.utils.spectral_norm(nn.Linear(2, 2))\nnet.weight.mul_(2)"
    execute(code)
    assert verdicts(code) == []


def test_a_loop_takes_each_of_a_few_constants():
    start = "y = torch.ones(2, requires_grad=True).exp()\nfor scale in (3.0, 1.0):\n"
    assert_raises_and_is_found(start + "    (y * scale).sum().backward()", "stale-graph")
    clean = start + "    if scale == 1.0:\n        y.sum().backward()"
    execute(clean)
    assert verdicts(clean) == []


@pytest.mark.parametrize(
    "freeze",
    [
        "for part in net.children():\n    for p in part.parameters():\n        p.requires_grad = False",
        "net.apply(lambda part: part.requires_grad_(False))",
        "getattr(net, '0').requires_grad_(False)",
        "import operator\noperator.methodcaller('requires_grad_', False)(net)",
    ],
)
def test_a_weight_that_may_be_frozen_gives_a_hint(freeze):
    code = "net = nn.Sequential(nn.Linear(2, 2))\n{}\nnet[0].weight.mul_(0.9)"
    execute(code.format(freeze))
    assert verdicts(code.format(freeze)) == ["hint"]
    assert_raises_and_is_found(code.format("net.apply(lambda part: part.train())"), "leaf-write")


@pytest.mark.parametrize(
    ("member", "setup"),
    [
        ("def __call__(self, x):\n        return super().__call__(x) + 0", ""),
        ("pass", "net.register_forward_hook(lambda module, inputs, output: output + 0)"),
    ],
)
def test_a_call_may_do_more_than_forward(member, setup):
    code = f"class Net(nn.Module):\n    def forward(self, x):\n        return x.exp()\n    {member}\n"
    code += f"net = Net()\n{setup}\ny = net(torch.ones(2, requires_grad=True))\ny += 1\ny.sum().backward()"
    execute(code)
    assert verdicts(code) == []


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Batch(x)", []),
        ("Batch(x) if x else Batch(None)", []),
        ("other.Batch(x)", ["hint"]),
        ("torch.load(x)", ["unused-result"]),
    ],
)
def test_a_method_proves_no_tensor_where_another_class_may_have_it(value, expected):
    code = "import other\nclass Batch:\n    def unsqueeze(self, dim): ...\n"
    assert verdicts(f"{code}def f(x):\n    y = {value}\n    y.unsqueeze(0)\n    return y") == expected
