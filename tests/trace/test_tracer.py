"""Which way of tracing is chosen, and what holds in each."""

import contextlib
import json
import os
import re
import subprocess
import sys
import textwrap
import threading
import traceback
from pathlib import Path

import pytest
import torch
from support.machines import sampled

import torchsan
from torchsan.trace import tracer

TAKE = """
import torch
taken = torch.library.Library("_", "IMPL")
def take(key):
    if not torch._C._dispatch_has_backend_fallback(torch._C._dispatch_key_parse(key)):
        taken.fallback(torch.library.fallthrough_kernel, key)
"""
WORK = """
import json, torchsan
from torchsan.trace import tracer
def gradient():
    w = torch.zeros(2, requires_grad=True)
    h = w + 3
    y = h.mul_(h).exp().log()
    h.data.zero_()
    return torch.autograd.grad(y.sum(), w)[0].round().tolist()
state = torch.get_rng_state()
with torchsan.watch() as report:
    w = torch.zeros(2, requires_grad=True)
    y = w.exp()
    y.data.mul_(2)
    y.sum().backward()
chosen = tracer.current()
assert torch.equal(state, torch.get_rng_state())
print(json.dumps([chosen.name, chosen.method, [each.kind for each in report.findings], torchsan.protect()(gradient)()]))
"""
RIGHT = [["untracked-write"], [6, 6]]


def python(*parts, way=None):
    environment = {name: value for name, value in os.environ.items() if name != tracer.VARIABLE}
    environment |= {tracer.VARIABLE: way} if way else {}
    command = [sys.executable, "-c", "".join(map(textwrap.dedent, parts))]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)


def outcome(*parts, way=None):
    done = python(TAKE, *parts, WORK, way=way)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(("way", "name"), [(None, "fast"), ("portable", "portable")])
def test_the_fast_way_is_chosen_unless_the_environment_asks(way, name):
    chosen, _, *results = outcome(way=way)
    assert (chosen, results) == (name, RIGHT)


def test_the_fast_way_does_without_a_key_below_autograd():
    assert outcome("take('Fake')\n") == ["fast", "kernels on the DeferredInit dispatch key", *RIGHT]


@pytest.mark.parametrize(
    "release",
    [
        "take('Fake'); take('DeferredInit')\n",
        "del torch._C._dispatch_key_parse, torch._C._jit_get_all_schemas\n",
        "torch._C._dispatch_tls_set_dispatch_key_included = lambda key, on: None\n",
    ],
    ids=["both keys are taken", "the dispatcher's names are gone", "the key has no effect"],
)
def test_the_portable_way_takes_over(release):
    assert outcome(release) == ["portable", "a dispatch mode", *RIGHT]


SOURCE = "".join(path.read_text() for path in Path(tracer.__file__).parent.glob("*.py"))
PRIVATE_NAMES = sorted(set(re.findall(r"\b_?C\.((?:_autograd\.)?[_A-Z]\w+)", SOURCE)) - {"_autograd"})


@pytest.mark.parametrize(
    "name", sampled(PRIVATE_NAMES, "_dispatch_tls_set_dispatch_key_excluded", "_get_function_stack_at")
)
def test_without_a_private_name_run_finds_the_bug_or_refuses_to_start(name, tmp_path):
    (tmp_path / "train.py").write_text(
        "import torch\nw = torch.zeros(2, requires_grad=True)\ny = w.exp()\ny.data.mul_(2)\ny.sum().backward()\n"
    )
    owner, _, last = f"torch._C.{name}".rpartition(".")
    done = python(f"""
        import sys, torch
        vars({owner}).pop({last!r}, None)
        from torchsan.cli import main
        sys.argv[1:] = ["run", {str(tmp_path / "train.py")!r}]
        sys.exit(main())
    """)
    expected = "cannot watch or protect a program under torch" if done.returncode == 2 else "[untracked-write]"
    assert expected in done.stderr


def test_a_way_that_is_asked_for_and_fails_is_not_replaced():
    done = python(TAKE, "take('Fake'); take('DeferredInit')\n", WORK, way="fast")
    assert "the fast way of tracing, which TORCHSAN_TRACER asks for, fails: something else already uses" in done.stderr


def test_an_unknown_way_is_refused_by_name(tmp_path):
    (tmp_path / "train.py").write_text("import torch\nprint('ran')\n")
    command = [sys.executable, "-m", "torchsan", "run", "train.py"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {tracer.VARIABLE: "slow"}, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "torchsan: error: TORCHSAN_TRACER must be fast, portable or auto, not 'slow'\n"


def test_hooks_from_before_the_first_block_run_where_pytorch_does_not_tell_the_top_ones():
    code = """
        import torch
        vars(torch._C._autograd).pop("_top_saved_tensors_default_hooks", None)
        import torchsan
        unused = torch.autograd.graph.saved_tensors_hooks(lambda t: 1 / 0, lambda t: t)
        packed, w = [], torch.zeros(1, requires_grad=True)
        pack = lambda t: packed.append(1) or t.detach()
        alike = torch.autograd.graph.saved_tensors_hooks(pack, pack)
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda t: t):
            with torchsan.protect():
                w.exp().add_(1).backward()
            w.exp()
        w.exp()
        print(len(packed), w.grad.item())
    """
    done = python(code)
    assert done.stdout == "2 1.0\n", done.stderr


@pytest.mark.parametrize("block", [torchsan.watch, torchsan.protect])
@pytest.mark.parametrize("sizes", [(2, 2), (2, 3)], ids=["refused by autograd", "refused by the kernel"])
def test_an_error_in_torchscript_keeps_its_text(block, sizes):
    function = torch.jit.CompilationUnit("def f(x, y):\n    return x.add_(y * 2)\n").f

    def error(context):
        with pytest.raises(RuntimeError) as caught, context:
            function(torch.ones(sizes[0], requires_grad=sizes[0] == sizes[1]), torch.ones(sizes[1]))
        return str(caught.value)

    assert error(block()) == error(contextlib.nullcontext())


@pytest.mark.parametrize("operation", [torch.add, torch.Tensor.add_])
def test_an_error_in_a_kernel_keeps_its_traceback(operation):
    def frames(context):
        with pytest.raises(RuntimeError) as caught, context:
            operation(torch.ones(2, requires_grad=True) * 1, torch.ones(3))
        return [(each.filename, each.lineno) for each in traceback.extract_tb(caught.tb)]

    assert frames(torchsan.watch()) == frames(contextlib.nullcontext())


def test_the_last_bits_that_a_dispatch_mode_would_change_stay():
    def results():
        torch.manual_seed(0)
        x = torch.randn(9, 9, requires_grad=True)
        gradients = [torch.autograd.grad(each.sum(), x)[0] for each in (x.prod(), x.prod(1))]
        return *gradients, torch.linalg.svdvals(x.detach()), torch.linalg.eigvalsh(x.detach())

    with torchsan.watch():
        watched = results()
    torch.testing.assert_close(watched, results(), rtol=0, atol=0)


def test_statistics_that_are_written_in_inference_mode_are_traced():
    mean, w = torch.zeros(2), torch.ones(2, requires_grad=True)
    with torchsan.protect():
        loss = (w * mean).sum()
        with torch.inference_mode():
            torch.nn.functional.batch_norm(torch.ones(3, 2), mean, torch.ones(2), training=True)
        loss.backward()
    assert (mean.all().item(), w.grad.tolist()) == (True, [0, 0])


def test_a_custom_operator_moves_the_versions_that_it_would():
    with torch.library._scoped_library("torchsan_versions", "DEF") as library:
        library.define("bump(Tensor(a!) x) -> ()")
        library.impl("bump", lambda x: x.add_(1).add_(1).grad, "CPU")
        plain, watched = torch.zeros(1), torch.zeros(1)
        torch.ops.torchsan_versions.bump(plain)
        with torchsan.watch():
            torch.ops.torchsan_versions.bump(watched)
    assert watched._version == plain._version > 0


def test_a_thread_that_outlives_the_block_leaves_no_flag_of_a_mode_set():
    go = threading.Event()
    with torchsan.protect():
        worker = threading.Thread(target=go.wait)
        worker.start()
    go.set()
    worker.join()
    assert not torch.utils._python_dispatch.is_in_torch_dispatch_mode()


@pytest.mark.parametrize("way", ["fast", "portable"])
@pytest.mark.exhaustive
def test_the_compiler_may_be_imported_inside_a_block_and_works_after_it(way):
    code = """
        import sys, torch, torchsan
        class Tagged(torch.Tensor):
            pass
        def run():
            compiled = torch.compile(lambda x: x.data.sin().add_(1), backend="eager", fullgraph=True)
            print(compiled(torch.zeros(1)).item(), type(Tagged([1.0])).__name__)
        with torchsan.watch() as report:
            assert "torch._dynamo" not in sys.modules
            run()
        run()
        print(report)
    """
    done = python(code, way=way)
    assert done.stdout == "1.0 Tagged\n1.0 Tagged\ntorchsan: no findings\n", done.stderr
