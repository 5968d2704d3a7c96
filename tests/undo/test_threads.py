"""Threads, pools, generators and coroutines, which use blocks and hooks in any order."""

import asyncio
import contextlib
import itertools
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd.graph import saved_tensors_hooks

import torchsan
from torchsan.trace import calls, functions, mode_stack, private, threads, version_counters
from torchsan.undo import save_hooks

BLOCKS = [torchsan.watch, torchsan.protect]


@contextlib.contextmanager
def writing_during_saves(weight, times):
    """Another thread steps the weight while each of the next saves of it is being made, as it may by chance."""
    left, written = [times], []

    def write():
        weight.detach().add_(0)
        written.append(1)

    def interrupt(frame, event, _):
        if event == "call" and frame.f_code.co_name == "pack" and frame.f_code.co_filename == save_hooks.__file__:
            with torch._C.DisableTorchFunction():
                is_weight = frame.f_locals["tensor"].untyped_storage() is weight.untyped_storage()
            if is_weight and left[0]:
                left[0] -= 1
                asked.put(True)
                done.get()

    def serve():
        while asked.get():
            write()
            done.put(None)

    asked, done = queue.SimpleQueue(), queue.SimpleQueue()
    writer = threading.Thread(target=serve)
    writer.start()
    sys.setprofile(interrupt)
    try:
        yield
    finally:
        sys.setprofile(None)
        asked.put(False)
        writer.join()
    assert written


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x @ w.t()

    @staticmethod
    def backward(ctx, grad):
        x, w = ctx.saved_tensors
        return grad @ w, grad.t() @ x


FORWARDS = {
    "custom Function": Linear.apply,
    "function": lambda x, w: F.linear(x, w),
    "in place": lambda x, w: x.clone().zero_().addmm_(x, w.t()),
    "list": lambda x, w: torch.einsum("ab,cb->ac", [x, w]),
}


@pytest.mark.parametrize("times", [1, 1000], ids=["once", "always"])
@pytest.mark.parametrize("is_writer_older", [False, True])
@pytest.mark.parametrize("forward", FORWARDS.values(), ids=FORWARDS)
@pytest.mark.parametrize("block", BLOCKS)
def test_a_write_by_another_thread_during_a_save_is_no_error(block, forward, is_writer_older, times):
    if forward == Linear.apply and not functions.is_apply_in_python():
        pytest.skip("this PyTorch has no place from which to repeat a custom Function")
    x, w = torch.randn(3, 3, requires_grad=True), torch.randn(3, 3, requires_grad=True)
    with contextlib.ExitStack() as stack:
        for context in (block(), writing_during_saves(w, times))[:: -1 if is_writer_older else 1]:
            stack.enter_context(context)
        y = forward(x, w)
    torch.testing.assert_close(y, x @ w.t())
    torch.testing.assert_close(torch.autograd.grad(y.sum(), (x, w)), torch.autograd.grad((x @ w.t()).sum(), (x, w)))


@pytest.mark.parametrize("is_view", [False, True])
@pytest.mark.parametrize("block", BLOCKS)
def test_an_in_place_call_that_has_written_is_not_made_again(block, is_view):
    y = torch.zeros(3, requires_grad=True).clone()
    with block(), writing_during_saves(y, 1), pytest.raises(RuntimeError, match="pack hook"):
        (y[:] if is_view else y).exp_()
    assert y.tolist() == [1, 1, 1]


@pytest.mark.parametrize("block", [contextlib.nullcontext, torchsan.watch])
def test_a_hook_of_the_programs_that_writes_is_still_refused(block):
    hooks = saved_tensors_hooks(lambda t: t.add_(1), lambda t: t)
    with block(), hooks, pytest.raises(RuntimeError, match="pack hook"):
        (torch.ones(1, requires_grad=True) * 1).sin()


@pytest.mark.parametrize("block", BLOCKS)
def test_hogwild_threads_and_an_actor(block):
    net = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 16))

    def act():
        for _ in range(150):
            net(torch.ones(1, 16))

    def learn():
        for _ in range(40):
            gradients = torch.autograd.grad(net(torch.ones(2, 16)).sum(), list(net.parameters()))
            for weight, gradient in zip(net.parameters(), gradients, strict=True):
                weight.data.sub_(gradient, alpha=1e-4)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with block() as report, ThreadPoolExecutor(4) as pool:
            for task in [pool.submit(each) for each in (act, learn, learn, learn)]:
                task.result()
    finally:
        sys.setswitchinterval(interval)
    assert report is None or report.faults == []


def test_threads_that_overwrite_their_own_rows_of_one_buffer():
    buffer = torch.ones(4, 300)

    def work(at):
        for step in range(25):
            w = torch.ones(300, requires_grad=True)
            loss = (w * buffer.data[at]).sum()
            buffer.data[at, :5] += 1
            loss.backward()
            assert w.grad.tolist() == [step + 1] * 5 + [1] * 295

    with torchsan.protect(), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_shared_versions_are_found_without_moving_them():
    assert version_counters.counter_offset() is not None
    x = torch.ones(4)
    with torch.inference_mode():
        unversioned = torch.ones(4)
    tensors = [x, x.detach(), x[1:], x.data, x.data.detach(), nn.Parameter(x), x.view(torch.int32), unversioned]
    for a, b in itertools.product(tensors, repeat=2):
        assert version_counters.share_version(a, b) == private.share_version(a, b)


def test_a_librarys_daemon_does_not_make_protect_trace_calls():
    if threads.others_may_compute():
        pytest.skip("an earlier test has left a thread behind")
    stop = threading.Event()
    with torchsan.protect():
        monitor = threading.Thread(target=stop.wait, daemon=True)
        monitor.start()
        assert mode_stack.stack() == []
    stop.set()
    monitor.join()


@pytest.mark.parametrize("block", BLOCKS)
def test_a_thread_that_starts_inside_a_call_leaves_no_mode_behind(block):
    class Starting(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(int).result()

    with block():
        torch.sin(torch.ones(1).as_subclass(Starting))
    assert mode_stack.stack() == []


def test_a_thread_that_starts_under_the_programs_own_modes():
    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    with torchsan.protect():
        with torch.device("cpu"), Mode(), ThreadPoolExecutor(1) as pool:
            pool.submit(int)
        assert [type(each) for each in mode_stack.stack()] == [calls.CallMode]


POOLS = {
    "submit": (ThreadPoolExecutor, lambda pool, task: pool.submit(task).result()),
    "map": (ThreadPoolExecutor, lambda pool, task: next(pool.map(lambda _: task(), [0]))),
    "apply": (ThreadPool, lambda pool, task: pool.apply(task)),
    "ThreadPool.map": (ThreadPool, lambda pool, task: pool.map(func=lambda _: task(), iterable=[0])[0]),
    "imap": (ThreadPool, lambda pool, task: next(pool.imap(lambda _: task(), [0]))),
    "starmap": (ThreadPool, lambda pool, task: pool.starmap(task, [()])[0]),
}


@pytest.mark.parametrize("in_pool", ["save", "write"])
@pytest.mark.parametrize("is_older", [False, True], ids=["started in a block", "started before"])
@pytest.mark.parametrize(("kind", "run"), POOLS.values(), ids=POOLS)
def test_a_pool_that_serves_several_blocks(kind, run, is_older, in_pool):
    def step(pool):
        w, x = torch.ones(1, requires_grad=True), torch.ones(1)
        loss = run(pool, lambda: w * x) if in_pool == "save" else w * x
        run(pool, x.data.zero_) if in_pool == "write" else x.data.zero_()
        return torch.autograd.grad(loss, w)[0].item()

    with contextlib.nullcontext() if is_older else torchsan.protect():
        pool = kind(1)
        run(pool, int)
    with pool:
        assert [torchsan.protect()(step)(pool) for _ in range(2)] == [1, 1]
        assert step(pool) == 0  # as in plain PyTorch
    if kind is ThreadPool:
        pool.join()


def test_a_worker_of_the_programs_own_that_serves_several_blocks():
    tasks, results = queue.SimpleQueue(), queue.SimpleQueue()
    worker = threading.Thread(target=lambda: [results.put(w * x) for w, x in iter(tasks.get, None)])
    gradients = []
    for step in range(3):
        w, x = torch.ones(1, requires_grad=True), torch.ones(1)
        with torchsan.protect():
            if not step:
                worker.start()
            tasks.put((w, x))
            loss = results.get()
        x.data.zero_()
        gradients += torch.autograd.grad(loss, w)
    tasks.put(None)
    worker.join()
    assert gradients == [1, 1, 1]


def test_a_block_that_ends_while_its_thread_is_in_another():
    entered, finish = threading.Event(), threading.Event()
    worker = threading.Thread(target=torchsan.protect()(lambda: (entered.set(), finish.wait())))
    w, x = torch.ones(1, requires_grad=True), torch.ones(1)
    with torchsan.protect():
        worker.start()
        entered.wait()
        loss = w * x
    x.data.zero_()
    finish.set()
    worker.join()
    assert torch.autograd.grad(loss, w)[0] == 1


def orders_of(names):
    """Every order in which these contexts can be entered and left."""
    return sorted(set(itertools.permutations(names * 2)))


@pytest.mark.parametrize("names", ["pab", "pwa", "pqa"])
def test_hooks_and_blocks_in_every_order(names):
    def follow(order, *, with_ours):
        """After each move: whose hooks run, and the gradient of a tensor that was overwritten."""
        packed, entered, seen = [], set(), []
        contexts = {
            name: saved_tensors_hooks(lambda t, n=name: packed.append(n) or t.data, lambda t: t) for name in "ab"
        }
        if with_ours:
            contexts |= {"p": torchsan.protect(), "q": torchsan.protect(), "w": torchsan.watch()}
        for name in order:
            context = contexts.get(name, contextlib.nullcontext())
            context.__exit__(None, None, None) if name in entered else context.__enter__()
            entered ^= {name}
            w, x = torch.ones(1, requires_grad=True), torch.ones(1)
            loss = w * x
            x.data.zero_()
            gradient = torch.autograd.grad(loss, w)[0].item()
            seen.append((packed[-1:], gradient if with_ours else float(bool(entered & set("pq")))))
            packed.clear()
        return seen

    for order in orders_of(names)[:: 3 if "w" in names else 1]:
        assert follow(order, with_ours=True) == follow(order, with_ours=False), order


@pytest.mark.parametrize("is_backward_inside", [False, True])
def test_inference_mode_that_a_generator_leaves_inside_the_block(is_backward_inside):
    def stream():
        with torch.inference_mode():
            yield

    w, x, items = torch.ones(1, requires_grad=True), torch.ones(1), stream()
    next(items)
    try:
        with contextlib.ExitStack() as block:
            block.enter_context(torchsan.protect())
            list(items)
            loss = w * x
            x.data.zero_()
            if not is_backward_inside:
                block.close()
            loss.backward()
    except RuntimeError as error:
        assert "switched the tracing of writes off" in str(error)
    else:
        assert w.grad == 1


def test_coroutines_whose_hooks_and_blocks_overlap():
    async def offload():
        with torch.autograd.graph.save_on_cpu():
            await asyncio.sleep(0)

    async def train():
        w = torch.zeros(1, requires_grad=True)
        with torchsan.protect():
            await asyncio.sleep(0)
            y = w.exp() + await asyncio.to_thread(lambda: w.exp().add_(5))
            z = y.log()
            y.data += 5
        return torch.autograd.grad(z, w)[0].item()

    async def main():
        return await asyncio.gather(offload(), train())

    assert asyncio.run(main())[1] == pytest.approx(2 / 7)
