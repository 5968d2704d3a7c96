"""The tables and the interpreter, held against PyTorch itself."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support.lint import execute, findings_in

from torchsan.lint import tensors
from torchsan.operators import Result, Save, layers, operators

ARGUMENTS = {
    **dict.fromkeys(("softmax", "log_softmax", "logsumexp", "pow", "clamp", "clip", "clamp_min", "clamp_max"), ", 1"),
    **dict.fromkeys(("max_pool2d", "avg_pool2d"), ", 1"),
}
SHAPES = {
    "dot": "2",
    "mv": "2",
    "bmm": "2, 2, 2",
    "conv1d": "1, 1, 2",
    "conv2d": "1, 1, 2, 2",
    "conv3d": "1, 1, 2, 2, 2",
}


def assert_sound(code):
    """Whatever is reported as an error that PyTorch raises, it must raise. Returns whether anything was."""
    kinds = {finding.kind for finding in findings_in(code) if not finding.is_hint}
    loud = kinds & {"saved-overwritten", "stale-graph", "stale-weights", "leaf-write", "view-write", "inference-write"}
    if loud:
        with pytest.raises(RuntimeError):
            execute(code)
    return bool(loud)


def spelled(name):
    namespace, _, rest = name.partition("_")
    if namespace in ("linalg", "special", "fft"):
        return f"torch.{namespace}.{rest}"
    return f"F.{name}" if hasattr(F, name) else f"torch.{name}"


def runs(code):
    try:
        execute(code)
    except Exception:
        return False
    return True


def test_what_one_operand_saves():
    tested = 0
    for row in operators():
        start = "x = torch.rand(2, 2, 2, requires_grad=True) + 0\n"
        start += f"y = {spelled(row.name)}(x{ARGUMENTS.get(row.name, '')})\n"
        if row.result is Result.NEW and row.saves and runs(start + "y.sum().backward()"):
            tested += 1
            for victim, save in (("x", Save(0, 0)), ("y", Save("result", 0))):
                assert assert_sound(f"{start}{victim} += 1\ny.sum().backward()") == (save in row.saves), row.name
    assert tested > 100


@pytest.mark.parametrize(
    "name", [*SHAPES, "mul", "matmul", "mm", "linear", "div", "mse_loss", "smooth_l1_loss", "maximum", "atan2"]
)
def test_what_two_operands_save(name):
    shape = SHAPES.get(name, "2, 2")
    start = f"a = torch.rand({'2, 2' if name == 'mv' else shape}, requires_grad=True) + 0\nb = torch.rand({shape})\n"
    start += f"y = {spelled(name)}(a, b)\n"
    execute(start + "y.sum().backward()")
    assert assert_sound(f"{start}b *= 1\ny.sum().backward()")
    assert_sound(f"{start}a *= 1\ny.sum().backward()")


@pytest.mark.parametrize(
    ("value", "is_saved"),
    [
        ("x.norm()", True),
        ("2 / x", False),
        ("x.sort()[0]", False),
        ("x.where(x > 0, 0)", False),
        ("F.conv1d(x, torch.ones(1, 2, 2))", True),
        ("F.conv1d(x, torch.ones(1, 2, 2), padding='same')", False),
        ("nn.Conv1d(2, 2, 1, padding=1, padding_mode='circular')(x)", False),
        ("F.smooth_l1_loss(x, torch.ones(2, 2), beta=0)", False),
    ],
)
def test_saves_that_depend_on_the_call(value, is_saved):
    start = f"x = torch.rand(2, 2, requires_grad=True) + 1\ny = {value}\n"
    execute(start + "y.sum().backward()")
    assert assert_sound(f"{start}x += 1\ny.sum().backward()") == is_saved


def test_a_save_that_depends_on_the_layout_gives_a_hint():
    start = "x = torch.rand(2, 3, 4)\ny = nn.Linear(3, 3)(x.transpose(1, 2))\n"
    (hint,) = findings_in(start + "x += 1\ny.sum().backward()")
    assert hint.is_hint and "Linear" in hint.notes[-1]


@pytest.mark.parametrize("name", [row.name for row in operators() if Save("result", 0) in row.saves_in_place])
def test_what_in_place_calls_save(name):
    function = f"F.{name}_" if hasattr(F, f"{name}_") else f"torch.Tensor.{name}_"
    calls = [f"{function}(x{rest})" for rest in ("", ", 0", ", torch.ones(2)", ", 0, i, torch.ones(2), 'amax'")]
    start = "x, i = torch.rand(2, requires_grad=True) + 0, torch.arange(2)\n"
    call = next((call for call in calls if runs(f"{start}{call}\nx.sum().backward()")), None)
    if call is None and name == "ldexp":
        pytest.skip("this PyTorch has no gradient for ldexp_")
    assert assert_sound(f"{start}{call}\nx += 1\nx.sum().backward()")


def call_of(name):
    """The start of a program that makes the layer and calls it, found by trying."""
    choices = ("", "2", "2, 2", "2, 2, 1", "1, 2", "1", "1, 1", "2, 1, 1, 1, 2", "2, 4, [2]", "1, (1, 2)", "1, 1, 1")
    if "Transformer" in name:  # whose default sizes are large
        choices = ("2, 1, 1, 1, 2" if name == "Transformer" else "2, 1, 2",)
    for options in choices:
        for axes in (2, 3, 4, 5):
            for arguments in ("x", "x, t", "x, t, t", "x, i", "i", "i[None]", "x, x.long()"):
                start = f"layer = nn.{name}({options}{'' if 'Fractional' not in name else ', output_size=1'})\n"
                start += f"x = torch.rand({'2, ' * axes}requires_grad=True) + 0\n"
                start += f"t, i = torch.rand({'2, ' * axes}), torch.tensor([0, 1])\ny = layer({arguments})\n"
                for ending in ("", "y = y[0]\n"):
                    if runs(f"{start}{ending}y.sum().backward()"):
                        return start + ending
    return None


@pytest.mark.parametrize("row", [row for row in layers() if row.result], ids=lambda row: row.name)
def test_every_layer_is_followed(row):
    start = call_of(row.name)
    if start is None:
        assert not hasattr(torch.nn, row.name) or row.name == "Fold"
        pytest.skip("no call of it was found")
    assert assert_sound(f"{start}z = y.exp()\nz += 1\nz.sum().backward()")
    saves = row.saves + row.saves_if_contiguous
    is_found = assert_sound(f"{start}x += 1\ny.sum().backward()")
    assert is_found or "layer(i" in start or not {Save(0, 0), Save(0, "weight")} & {*saves}
    assert_sound(f"{start}y.sum().backward()\ny.sum().backward()")
    if Save("weight", 0) in saves:
        step = "torch.optim.SGD(layer.parameters(), lr=1).step()"
        assert assert_sound(f"{start}y.sum().backward(retain_graph=True)\n{step}\ny.sum().backward()")


@pytest.mark.parametrize("name", ["cross_entropy", "nll_loss", "masked_fill", "where", "gather", "index_select"])
def test_which_indices_are_saved(name):
    index, operands = {
        "masked_fill": ("[True, False]", "x, i, 0"),
        "where": ("[True, False]", "i, x, 0"),
        "gather": ("[0, 1]", "x[0], 0, i"),
        "index_select": ("[0, 1]", "x, 0, i"),
    }.get(name, ("[0, 1]", "x, i"))
    start = f"x, i = torch.rand(2, 2, requires_grad=True), torch.tensor({index})\ny = {spelled(name)}({operands})\n"
    execute(start + "y.sum().backward()")
    assert assert_sound(f"{start}i.zero_()\ny.sum().backward()")


def test_tensor_only_methods_are_nobody_elses():
    import numpy as np

    others = (list, dict, set, str, np.ndarray, torch.nn.Module)
    assert all(hasattr(torch.Tensor, name) for name in tensors.TENSOR_ONLY)
    assert not [name for name in tensors.TENSOR_ONLY if any(hasattr(other, name) for other in others)]


START = """\
w = torch.rand(2, 2, requires_grad=True)
net = nn.Linear(2, 2)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
a, b, c = w + 1, net(torch.rand(2, 2)), torch.rand(2, 2)
"""
VALUES = [
    *("{}.exp()", "{}.sin()", "{} * {}", "{} @ {}", "{} + {}", "{} / {}", "{}.clone()", "{}.detach()", "{}.data", "{}"),
    *("{}.t()", "{}[:]", "{}[[0, 1]]", "{}.contiguous()", "{}.float()", "net({})", "{}.chunk(1)[0]", "{} * 2", "w"),
    *(
        "{}.reshape(2, 2)",
        "{}.flatten(1)",
        "{}.cpu()",
        "{}.expand(2, 2)",
        "{}.to(w.dtype)",
        "copy.deepcopy({}.detach())",
        "{}.double().float()",
        "F.relu({}, inplace=True)",
        "{}.detach().requires_grad_()",
    ),
]
STATEMENTS = [
    *(f"{{}} = {value}" for value in VALUES),
    *["{} += 1", "{}.mul_({})", "{}[0] = 1", "{}.sigmoid_()", "{}.copy_({})", "({} + {} + w).sum().backward()"] * 3,
    *("({} + w).sum().backward(retain_graph=True)", "opt.step()", "opt.zero_grad()", "net.requires_grad_(False)"),
]
BLOCKS = ["", "", "", "", "with torch.no_grad(): ", "with torch.inference_mode(): ", "for _ in range(3): "]
lines = st.builds(
    lambda block, statement, names: block + statement.format(*names),
    st.sampled_from(BLOCKS),
    st.sampled_from(STATEMENTS),
    st.lists(st.sampled_from("abc"), min_size=3, max_size=3),
)
random_programs = st.lists(lines, max_size=7).map(
    lambda body: START + "\n".join([*body, "(a + b + c + w).sum().backward()"])
)


@settings(max_examples=500)
@given(random_programs)
def test_no_false_alarm_on_random_programs(code):
    assert_sound(code)


@pytest.mark.exhaustive
@settings(max_examples=20_000)
@given(random_programs)
def test_no_false_alarm_on_many_random_programs(code):
    assert_sound(code)
