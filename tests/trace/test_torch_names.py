"""Each error text, frame name and node name that trace/ relies on is found in the installed PyTorch.

These need no tracer. When a release rewords or renames something, the test that fails names what to update.
"""

import copy
import io
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from torchsan.trace import error_texts, introspection, node_names, torch_frames
from torchsan.trace.error_texts import LeafWrite, NoOverload, NotATensor, Overlap, VersionMismatch, ViewWrite
from torchsan.trace.sites import here, trail_of
from torchsan.trace.tracebacks import hide_scaffolding


def error_of(function, *args):
    with pytest.raises((RuntimeError, TypeError, IndexError, ValueError)) as caught:
        function(*args)
    return caught.value


def leaf():
    return torch.ones(2, 3, requires_grad=True)


def result():
    return leaf() * 2


class Identity(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad


# Error texts


def view_made_under(mode, base):
    with mode():
        return base[0]


def hooked_output():
    layer = nn.Linear(3, 3)
    layer.register_full_backward_hook(lambda *_: None)
    return layer(leaf())


def use_after_base_is_written(make_view):
    base = result()
    view = make_view(base)
    base.add_(1)
    return view * 2


def overwrite_saved(x):
    saved = (x * 2).add_(1)
    loss = saved.sin().sum()
    saved.add_(1).add_(1)
    loss.backward()


def backward_twice():
    loss = leaf().exp().sum()
    loss.backward()
    loss.backward()


def inference_tensor():
    with torch.inference_mode():
        return torch.ones(2)


def shift(x):
    x[1:].add_(x[:-1])


AUTOGRAD_ERRORS = {
    "leaf": (lambda: leaf().add_(1), {"leaf_write": LeafWrite(is_view=False)}),
    "view of a leaf": (lambda: leaf()[0].add_(1), {"leaf_write": LeafWrite(is_view=True)}),
    "out": (lambda: torch.add(torch.ones(2, 3), 1, out=leaf()), {"is_out_with_grad": True}),
    "chunk": (lambda: result().chunk(2)[0].add_(1), {"view_write": ViewWrite("split", False)}),
    "base of a chunk": (
        lambda: use_after_base_is_written(lambda base: base.chunk(2)[0]),
        {"view_write": ViewWrite("split", True)},
    ),
    "no_grad view": (
        lambda: view_made_under(torch.no_grad, result()).add_(1),
        {"view_write": ViewWrite("no_grad", False)},
    ),
    "base of a no_grad view": (
        lambda: use_after_base_is_written(lambda base: view_made_under(torch.no_grad, base)),
        {"view_write": ViewWrite("no_grad", True)},
    ),
    "inference view": (
        lambda: view_made_under(torch.inference_mode, result()).add_(1),
        {"view_write": ViewWrite("no_grad", False)},
    ),
    "hook": (lambda: hooked_output().add_(1), {"view_write": ViewWrite("hook", False)}),
    "function": (lambda: Identity.apply(result()).add_(1), {"view_write": ViewWrite("function", False)}),
    "inference tensor": (lambda: inference_tensor().add_(1), {"is_inference_write": True}),
    "expanded": (lambda: torch.ones(1).expand(3).add_(1), {"overlap": Overlap(is_expanded=True)}),
    "shifted": (lambda: shift(torch.ones(4)), {"overlap": Overlap(is_expanded=False)}),
    "saved": (
        lambda: overwrite_saved(leaf()),
        {"is_saved_overwritten": True, "version_mismatch": VersionMismatch(numel=6, saved=1, current=3)},
    ),
    "saved scalar": (
        lambda: overwrite_saved(leaf().sum().bfloat16()),
        {"is_saved_overwritten": True, "version_mismatch": VersionMismatch(numel=1, saved=1, current=3)},
    ),
    "freed": (backward_twice, {"is_freed_graph": True}),
    "no graph": (lambda: torch.ones(()).backward(), {"is_root_without_graph": True}),
    "unused input": (lambda: torch.autograd.grad(result().sum(), leaf()), {"is_unused_input": True}),
    "deepcopy": (lambda: copy.deepcopy(result()), {"is_nonleaf_deepcopy": True}),
}


@pytest.mark.parametrize(("provoke", "expected"), AUTOGRAD_ERRORS.values(), ids=AUTOGRAD_ERRORS)
def test_an_autograd_error_is_read_as_itself_and_no_other(provoke, expected):
    error = error_of(provoke)
    readers = {name for _, facts in AUTOGRAD_ERRORS.values() for name in facts} | {"is_from_compiler"}
    assert {name: fact for name in readers if (fact := getattr(error_texts, name)(error))} == expected, error


def test_the_compiler_passes_on_the_error_about_an_overwritten_save():
    error = error_of(torch.compile(lambda x: x.exp().add_(1), backend="aot_eager"), leaf())
    assert error_texts.is_from_compiler(error) and error_texts.is_saved_overwritten(error), error


# Each is called with a 2 x 3 tensor, and an index or a mask of the wrong dtype.
INDEXING = {
    "brackets": lambda x, index: x[index],
    "index_select": lambda x, index: x.index_select(0, index),
    "index_add": lambda x, index: x.index_add(0, index, x),
    "index_copy": lambda x, index: x.index_copy(0, index, x),
    "index_fill": lambda x, index: x.index_fill(0, index, 1),
    "index_put": lambda x, index: x.index_put((index,), x),
    "gather": lambda x, index: x.gather(0, index[None]),
    "scatter": lambda x, index: x.scatter(0, index[None], x),
    "scatter_add": lambda x, index: x.scatter_add(0, index[None], x),
    "take": lambda x, index: x.take(index),
    "put": lambda x, index: x.put(index, index),
    "take_along_dim": lambda x, index: x.take_along_dim(index[None], 0),
    "embedding": lambda x, index: F.embedding(index, x),
    "embedding_bag": lambda x, index: F.embedding_bag(index[None], x),
    "one_hot": lambda x, index: F.one_hot(index),
}
MASKING = {
    "masked_fill": lambda x, mask: x.masked_fill(mask, 1),
    "masked_select": lambda x, mask: x.masked_select(mask),
    "masked_scatter": lambda x, mask: x.masked_scatter(mask, x),
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_of_floats(name):
    error = error_of(INDEXING[name], torch.ones(2, 3), torch.zeros(2))
    assert error_texts.is_wrong_index_dtype(error) and not error_texts.is_wrong_mask_dtype(error), error


@pytest.mark.parametrize("name", MASKING)
def test_a_mask_of_floats(name):
    error = error_of(MASKING[name], torch.ones(2, 3), torch.zeros(3))
    assert error_texts.is_wrong_mask_dtype(error) and not error_texts.is_wrong_index_dtype(error), error


@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.parametrize("image", [(), (4, 4)])
def test_labels_that_are_not_long(loss, dtype, image):
    error = error_of(loss, torch.ones(2, 3, *image), torch.zeros(2, *image, dtype=dtype))
    assert error_texts.is_wrong_label_dtype(error), error


@pytest.mark.parametrize(
    ("provoke", "expected"),
    [
        (lambda x: x.take([0]), NotATensor("take", "index", "list")),
        (lambda x: x.masked_select([True]), NotATensor("masked_select", "mask", "list")),
        (lambda x: F.embedding(np.zeros(1, int), x), NotATensor("embedding", "indices", "numpy.ndarray")),
        (lambda x: F.one_hot([0]), NotATensor("one_hot", "input", "list")),
        (lambda x: F.cross_entropy(x, [0, 1]), NotATensor("cross_entropy_loss", "target", "list")),
    ],
)
def test_an_argument_that_is_no_tensor(provoke, expected):
    error = error_of(provoke, torch.ones(2, 3))
    assert error_texts.not_a_tensor(error) == expected, error


@pytest.mark.parametrize(
    ("index", "given"),
    [([0], "list"), ((0,), "tuple"), (range(1), "range"), (np.zeros(1), "numpy.ndarray"), (0, "int")],
)
def test_no_overload_fits(index, given):
    error = error_of(lambda: torch.ones(2, 3).index_fill(0, index, value=1))
    assert error_texts.no_overload(error) == NoOverload("index_fill", ("int", given), {"value": "int"}), error


def test_indices_of_the_wrong_form():
    x = torch.ones(2, 3)
    assert error_texts.needs_tuple_of_indices(error_of(x.index_put, torch.tensor([0]), x[0]))
    assert error_texts.needs_integer_bounds(error_of(lambda: x[:1.0]))
    assert error_texts.type_refused_in_brackets(error_of(lambda: x[1.0])) == "float"


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x[0, 0],
        lambda x: F.linear(torch.ones(4, 3), x[None]),
        lambda x: torch.ones(4, 3) @ x,
        lambda x: torch.mm(x, x),
        nn.init.xavier_uniform_,
    ],
)
def test_a_tensor_with_too_few_axes(use):
    error = error_of(use, torch.ones(2))
    assert error_texts.is_wrong_shape(error), error


# Frames


def answers(question, action, name=None):
    """What `question(site)` says during each PyTorch call that `action` makes, or those with this name."""
    said = []

    class Asking(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if name in (None, func.__name__):
                said.append(question(here(sys._getframe(1))))
            return func(*args, **(kwargs or {}))

    with Asking():
        action()
    assert said
    return said


def step(layer):
    layer(torch.ones(2)).sum().backward()
    torch.optim.SGD(layer.parameters()).step()


@pytest.mark.parametrize(
    ("question", "action"),
    [
        (torch_frames.is_in_state_dict, lambda layer: layer.state_dict()),
        (torch_frames.is_in_to_empty, lambda layer: layer.to_empty(device="cpu")),
        (torch_frames.is_converting, lambda layer: layer.double().float()),
        (torch_frames.is_in_optimizer, step),
        (torch_frames.is_in_distribution, lambda layer: torch.distributions.Normal(layer.bias, 1).sample()),
        (lambda _: torch_frames.distribution_being_sampled(), lambda _: torch.distributions.Bernoulli(0.5).sample()),
        (lambda _: torch_frames.is_initializing(), lambda layer: nn.init.orthogonal_(layer.weight)),
        (torch_frames.is_in_activation_or_dropout, lambda layer: nn.ReLU()(layer.bias)),
        (torch_frames.is_in_activation_or_dropout, lambda layer: nn.Dropout()(layer.bias)),
        (
            torch_frames.is_in_vector_to_parameters,
            lambda layer: nn.utils.vector_to_parameters(torch.ones(6), layer.parameters()),
        ),
    ],
)
def test_a_site_is_recognised(question, action):
    layer = nn.Linear(2, 2)
    assert any(answers(question, lambda: action(layer)))
    assert not any(answers(question, lambda: layer(torch.ones(2))))


def test_a_module_called_directly_is_told_from_one_in_a_container():
    x, question = torch.ones(2), torch_frames.is_module_called_directly
    assert answers(question, lambda: nn.ReLU()(x), "relu") == [True]
    assert answers(question, lambda: nn.Sequential(nn.ReLU())(x), "relu") == [False]


def test_the_outermost_call_of_a_module_is_found():
    def nested():
        nn.Sequential(nn.ReLU())(torch.ones(2))

    def question(_):
        return torch_frames.outermost_module_call()

    assert [each.code for each in answers(question, nested, "relu")] == [nested.__code__]
    assert answers(question, lambda: torch.ones(2).relu(), "relu") == [None]


def test_serializing_is_told_from_other_uses_of_a_storage():
    x = torch.ones(2)

    def serializing(action):
        return answers(lambda _: torch_frames.is_serializing(), action, "untyped_storage")

    assert all(serializing(lambda: torch.save(x, io.BytesIO())))
    assert all(serializing(lambda: pickle.dumps(x)))
    assert not any(serializing(x.untyped_storage))


def test_safetensors_counts_as_serializing(tmp_path):
    save_file = pytest.importorskip("safetensors.torch").save_file
    tensors = {"x": torch.ones(2)}
    assert all(answers(lambda _: torch_frames.is_serializing(), lambda: save_file(tensors, tmp_path / "x")))


def test_the_object_being_saved_is_found():
    state = {"x": torch.ones(2)}
    found = answers(lambda _: list(torch_frames.objects_being_saved()), lambda: torch.save(state, io.BytesIO()))
    assert all(len(each) == 1 and each[0] is state for each in found)
    assert not list(torch_frames.objects_being_saved())


@pytest.mark.parametrize("initialize", [nn.init.xavier_uniform_, nn.init.kaiming_normal_, nn.init.orthogonal_])
def test_the_tensor_of_a_failed_initializer_is_found(initialize):
    tensor = torch.ones(2)
    frame, _ = trail_of(error_of(initialize, tensor))[0]
    assert torch_frames.tensor_being_initialized(frame) is tensor
    assert torch_frames.tensor_being_initialized(sys._getframe()) is None


def test_a_function_that_hands_its_call_to_our_mode_shows_once_in_a_traceback():
    source = "def forward(self, func, types, args=(), kwargs=None): return func(*args, **(kwargs or {}))"
    names = {}
    exec(compile(source, os.path.join(os.path.dirname(torch_frames.__file__), "mode.py"), "exec"), names)
    mode = type("Mode", (TorchFunctionMode,), {"__torch_function__": names["forward"]})

    def functions_in_traceback():
        error = error_of(F.dropout, torch.ones(2), 2.0)
        hide_scaffolding(error)
        return [frame.f_code.co_name for frame, _ in trail_of(error)]

    plain = functions_in_traceback()
    with mode():
        assert functions_in_traceback() == plain


# Nodes


def test_the_accumulator_of_a_leaf():
    node = result().grad_fn
    assert node_names.is_accumulator(node.next_functions[0][0]) and not node_names.is_accumulator(node)


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_the_node_of_a_reentrant_checkpoint(is_reentrant):
    node = checkpoint(torch.sin, leaf(), use_reentrant=is_reentrant).grad_fn
    assert node_names.is_reentrant_checkpoint(node) is is_reentrant


def test_the_node_of_a_compiled_graph():
    assert node_names.is_compiled(torch.compile(lambda x: x.sin(), backend="aot_eager")(leaf()).grad_fn)
    assert not node_names.is_compiled(Identity.apply(leaf()).grad_fn)


def test_linear_nodes():
    x = leaf()
    sums = [x + x, x - x, -x, x.sum(), x.mean(), x * 2, x / 2]
    moves = [x.view(6), x.squeeze(), x.unsqueeze(0), x.double(), x.clone(), torch.stack([x, x])]
    assert [each.grad_fn for each in sums + moves if not node_names.is_linear(each.grad_fn)] == []
    assert not any(node_names.is_linear(each.grad_fn) for each in (x * x, x / x, torch.ones(3) / x, x.exp()))


# Other names


def test_a_module_keeps_its_members_in_the_registries():
    module = nn.Sequential(nn.ReLU())
    module.register_buffer("buffer", torch.ones(1))
    module.weight = nn.Parameter(torch.ones(1))
    assert {key for name in introspection.MODULE_REGISTRIES for key in vars(module)[name]} == {"0", "buffer", "weight"}


def test_the_named_operators_exist():
    groups = [value for name, value in vars(introspection).items() if name.endswith("_OPERATORS")]
    names = {introspection.ANOMALY_CHECK_OPERATOR}.union(*groups)
    assert groups and [name for name in names if not hasattr(torch.ops.aten, name)] == []


def test_what_runs_before_the_program_imports_no_torch_and_can_load_the_compiler():
    program = """
import sys
from torchsan.trace import compiler_import, tracebacks
assert not compiler_import.compiler_is_loaded() and "torch" not in sys.modules
import torch
assert not compiler_import.compiler_is_loaded()
compiler_import.load_compiler()
assert compiler_import.compiler_is_loaded()
before = set(sys.modules)
torch.optim.SGD([torch.ones(1)])
assert len(set(sys.modules) - before) < 20, "an optimizer still has much to import"
"""
    subprocess.run([sys.executable, "-c", program], check=True)
