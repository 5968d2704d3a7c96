import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from torchsan import probe

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/views-and-copies.md").read_text()
TABLE = re.findall(r"^\| `(x.*?)` \| (view|copy) \|", PAGE, re.MULTILINE)
CALLS = [
    *(".reshape(-1)", ".flatten()", ".ravel()", ".contiguous()", ".float()", ".double()", ".cpu()", ".clone()"),
    *(".transpose(0, -1)", ".unsqueeze(0)", ".squeeze()", ".detach()", ".flatten(-2)", ".reshape(2, -1)", ".data"),
    *(".contiguous(memory_format=torch.channels_last)", ".to(memory_format=torch.channels_last)", ".chunk(2)[-1]"),
    *(".to(torch.float32, copy=True)", ".to(torch.zeros(()))", ".float(memory_format=torch.contiguous_format)"),
]
ITEMS = [
    *("0", "-1", "1", ":", "::2", "1:", ":2", "None", "...", "True", "[0]", "[1, 0, 1]", "(0, 1)", "range(2)", "[-1]"),
    *("np.array([1, 0])", "np.int64(1)", "torch.tensor(1)", "torch.tensor([[0], [1]])", "[True, False]", "[0, 2]"),
    *("torch.tensor([False, True, True])", "torch.eye(2, 3).bool()", "torch.tensor(True)", "np.array(1)"),
]
shapes = st.lists(st.integers(1, 4), min_size=1, max_size=4) | st.just([2, 3, 2, 3])
indices = st.lists(st.sampled_from(ITEMS), min_size=1, max_size=3).filter(lambda items: items.count("...") < 2)
indices = indices.map(lambda items: f"[{', '.join(items)}]")


def evaluate(expression, x, **names):
    return eval(expression, {"x": x, "torch": torch, "np": np, **names})


def write_through(result, x):
    """The mask of x's elements that a real write changes."""
    before = x.clone()
    torch.as_tensor(result).fill_(-7)
    return x != before


def cells(mask, picture):
    """Summarise a mask in the blocks that the picture chose."""
    rows = [mask] if len(picture.axes) < 2 else mask.split(picture.block[picture.axes[0]], picture.axes[0])
    grid = [row.split(picture.block[picture.axes[-1]], picture.axes[-1]) for row in rows]
    return tuple("".join("#" if cell.all() else "+" if cell.any() else "." for cell in row) for row in grid)


@settings(max_examples=600)
@given(shapes, st.lists(indices | st.sampled_from(CALLS), min_size=1, max_size=3))
def test_agrees_with_a_real_write(device, shape, steps):
    x, expression = torch.zeros(shape, device=device), "x" + "".join(steps)
    try:
        result = evaluate(expression, x.cpu())  # on a GPU, an index out of bounds would poison the process
    except (IndexError, RuntimeError):
        with pytest.raises((IndexError, RuntimeError)):
            evaluate(expression, probe(x))
        return
    answer, result = evaluate(expression, probe(x)), evaluate(expression, x)
    assert answer.shape == result.shape
    changed = write_through(result, x)
    if result.numel():
        assert answer.is_view == changed.any()
    if answer.is_view:
        assert answer.picture.rows == cells(changed, answer.picture)
    assert answer.reason in repr(answer)


@settings(max_examples=300)
@given(shapes | st.just([9, 30]), indices)
@example([2, 3, 2, 3], "[torch.eye(2, 3).bool(), 0, 0]")  # releases differ on the axes that follow such a mask
@example([2, 4, 3], "[torch.eye(2, 3).bool(), 1:]")
@example([2, 3, 3, 3], "[torch.eye(2, 3).bool(), ..., 1]")
@example([2, 3, 3, 3], "[torch.eye(2, 3).bool(), 1, [2]]")
def test_the_picture_of_an_index_shows_what_it_picks(shape, index):
    labels = torch.arange(np.prod(shape)).view(shape)
    try:
        picked = torch.isin(labels, evaluate(f"x{index}", labels).contiguous())
    except IndexError:
        return
    if picked.any():
        picture = evaluate(f"x{index}", probe(labels)).picture
        assert picture.rows == cells(picked, picture)


@pytest.mark.parametrize(("expression", "gives"), TABLE)
def test_the_manuals_table(expression, gives):
    x = torch.zeros(4, 6)
    mask = x == 0
    assert evaluate(expression, probe(x), mask=mask).is_view == (gives == "view")
    assert write_through(evaluate(expression, x, mask=mask), x).any() == (gives == "view")


def test_the_manual_is_current():
    assert len(TABLE) == PAGE.count("| view |") + PAGE.count("| copy |") > 0
    assert repr(probe(torch.zeros(5, 6))[[2, 4]]) in PAGE


@pytest.mark.parametrize(
    "expression",
    ["x[[2, 0]]", "x[1:, [0, 1, 3]]", "x.t().reshape(-1)", "x[:, :3].flatten()", "x.t().contiguous()", "x[1].double()"],
)
def test_following_the_advice_reaches_x(expression):
    x = torch.zeros(4, 6)
    *_, take, put_back = re.findall("`(.*?)`", evaluate(expression, probe(x)).advice)
    exec(f"{take}; part += torch.arange(part.numel()).view(part.shape) + 1; {put_back}", {"x": x, "torch": torch})
    assert evaluate(expression, x).flatten().tolist() == list(range(1, int(x.count_nonzero()) + 1)) != []


def test_an_evenly_spaced_list_is_offered_as_a_slice():
    x = torch.arange(24).view(4, 6)
    view = evaluate(re.findall("`(.*?)`", probe(x)[1:, [1, 3, 5]].advice)[-1], x)
    assert torch.equal(view, x[1:, [1, 3, 5]])
    assert write_through(view, x).sum() == 9


def test_advice_names_what_stands_in_the_way():
    weight = torch.zeros(4, 6, requires_grad=True)
    assert "no_grad" in probe(weight)[0].advice
    assert "no_grad" in probe(weight[0])[0].advice
    assert probe(weight).detach()[0].advice == probe(weight * 2)[0].advice == "A write through it changes x."
    assert "slicing" in probe(weight * 2).chunk(2)[0].advice
    assert "clone it first" in probe(torch.zeros(1, 3)).expand(2, 3).advice
    with torch.inference_mode():
        frozen = torch.zeros(3)
    assert "inference_mode" in probe(frozen)[0].advice


def test_a_huge_meta_tensor():
    x = torch.empty(250_000, 100_000, device="meta")
    assert probe(x)[[2, 249_999]].picture.rows == ("+" * 24, *["." * 24] * 4, "+" * 24)
    assert probe(x).t().reshape(-1).shape == (25 * 10**9,)
    assert not probe(x).half().is_view
    masked = probe(x)[x > 0]
    assert (masked.is_view, masked.shape, masked.picture) == (False, None, None)


def test_no_data_is_copied():
    x = torch.zeros(()).expand(250_000, 100_000)  # a copy would take 100 GB
    assert not any(answer.is_view for answer in (probe(x).contiguous(), probe(x).double(), probe(x)[:, [0] * 10**5]))


def test_lazy_conjugates():
    x = torch.zeros(3, dtype=torch.cfloat)
    assert probe(x).resolve_conj().is_view
    assert not probe(x.conj()).resolve_conj().is_view
    assert not probe(x.conj().imag).resolve_neg().is_view


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
def test_a_list_that_passes_for_a_tuple():
    x = torch.zeros(3, 3)
    for index in ([[0, 1], [1, 2]], [torch.tensor(1), torch.tensor(2)]):
        assert probe(x)[index].shape == x[index].shape


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("x[[9]]", IndexError, "index 9 is out of bounds for dimension 0 with size 4"),
        ("x.t().view(-1)", RuntimeError, "view size is not compatible"),
        ("x[0].zero_()", AttributeError, "never writes"),
        ("x.__setitem__(0, 1)", TypeError, "never writes"),
        ("x.reshpe(-1)", AttributeError, "no 'reshpe'"),
        ("x.numel()", TypeError, "gives int, not a tensor"),
        ("bool(x)", TypeError, "is_view"),
    ],
)
def test_bad_input(expression, error, words):
    with pytest.raises(error, match=words):
        evaluate(expression, probe(torch.zeros(4, 6)))


def test_html_keeps_text_as_text():
    class Row(int):
        def __repr__(self):
            return "<script>"

    page = probe(torch.zeros(4, 6))[Row(1), [0, 1]]._repr_html_()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page


@pytest.mark.parametrize(("script", "filled"), [("lost_write.py", 0.0), ("lost_write_probe.py", 6.0)])
def test_the_examples(script, filled, capsys):
    runpy.run_path(str(ROOT / "examples" / script))
    assert capsys.readouterr().out.splitlines()[-1] == str([0.0, 0.0, filled, 0.0, filled])
