"""The stand-in CUDA device acts as its README says, and its instruments see what they should."""

import subprocess
import sys
import threading

import pytest
import simcuda
import torch

import torchsan

pytestmark = pytest.mark.simcuda


def names(races):
    return [(race.earlier.name, race.later.name) for race in races]


def test_backward_runs_on_a_thread_of_each_device():
    threads = {threading.get_ident()}
    for index in range(torch.cuda.device_count()):
        w = torch.ones(2, device=f"cuda:{index}", requires_grad=True)
        w.register_hook(lambda _: threads.add(threading.get_ident()))
        w.exp().sum().backward()
    assert len(threads) == 3


@pytest.mark.parametrize("other", ["cpu", "cuda:1"])
def test_devices_do_not_mix_and_a_move_copies(other):
    x = torch.ones(2, device="cuda:0")
    moved = x.to(other).zero_()
    assert (x.tolist(), moved.device) == ([1, 1], torch.device(other))
    with pytest.raises(RuntimeError, match="same device"):
        x + moved


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_the_fused_cells_agree_with_the_cpu(kind):
    model, x = kind(3, 4), torch.randn(5, 2, 3)
    expected = model(x)[0]
    torch.testing.assert_close(model.cuda()(x.cuda())[0].cpu(), expected)


def test_data_parallel_agrees_with_one_device():
    model, x = torch.nn.Linear(3, 2).cuda(), torch.randn(4, 3)
    parallel, single = torch.nn.DataParallel(model)(x), model(x.cuda())
    gradients = [torch.autograd.grad(each.square().sum(), model.weight) for each in (parallel, single)]
    torch.testing.assert_close((parallel, gradients[0]), (single, gradients[1]))


def test_a_subprocess_gets_the_device(tmp_path):
    (tmp_path / "job.py").write_text("import torch\nx = torch.ones(2, device='cuda:1')\nprint(x)\nx[[0]].zero_()\n")
    command = [sys.executable, "-m", "torchsan", "run", "job.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert "device='cuda:1'" in done.stdout
    assert "lost-write" in done.stderr


@pytest.mark.parametrize(
    ("call", "syncs"),
    [
        (lambda x: x.exp().sum(), []),
        (lambda x: x.sum().item(), ["_local_scalar_dense"]),
        (lambda x: x[x > 0], ["index by mask"]),
        (lambda x: x[torch.tensor([0])], ["index by host index"]),
        (lambda x: x.cpu(), ["copy to host"]),
        (lambda x: x.to("cpu", non_blocking=True), []),
        (lambda x: torch.empty(2, pin_memory=True).copy_(x, non_blocking=True), []),
        (lambda x: torch.empty(2).pin_memory().copy_(x, non_blocking=True), []),
        (lambda x: torch.empty(2).copy_(x, non_blocking=True), ["copy to host"]),
        (lambda x: torch.ones(2).cuda(), ["copy to device"]),
        (lambda x: torch.cuda.synchronize(), ["synchronize"]),
        (lambda x: torch.accelerator.current_stream().record_event().synchronize(), ["Event.synchronize"]),
    ],
)
def test_syncs_are_counted(call, syncs):
    x = torch.ones(2, device="cuda")
    with simcuda.recording() as seen:
        call(x)
    assert seen == {("sync", name, None): 1 for name in syncs}


def test_a_capture_refuses_syncs_and_queries():
    x, event = torch.ones((), device="cuda"), torch.cuda.current_stream().record_event()
    with simcuda.recording(capture=True):
        assert torch.cuda.is_current_stream_capturing()
        for call in x.item, event.query:
            with pytest.raises(RuntimeError, match="stream is capturing"):
                call()
    assert not torch.cuda.is_current_stream_capturing()


def test_torchsans_kernels_are_told_from_the_programs():
    def run(context):
        w = torch.zeros(4, device="cuda", requires_grad=True)
        with context, simcuda.recording(ops=True) as seen:
            w.exp().add_(1).sum().item()
        return seen

    plain, protected = run(torch.enable_grad()), run(torchsan.protect())
    assert {key: count for key, count in protected.items() if key[2] is None} == plain
    assert any(name == "copy_" and ".py:" in line for _, name, line in protected - plain)


def test_a_busy_device_finishes_only_what_the_host_waits_for():
    x, stream = torch.ones(2, device="cuda"), torch.accelerator.current_stream()
    with simcuda.busy():
        first, first_done = x.to("cpu", non_blocking=True), stream.record_event()
        second, second_done = x.add_(1).to("cpu", non_blocking=True), stream.record_event()
        assert first.is_pinned() and first.isnan().all() and not first_done.query()
        first_done.synchronize()
        assert first.tolist() == [1, 1] and first_done.query()
        assert second.isnan().all() and not second_done.query()
    assert second.tolist() == [2, 2] and second_done.query()


def test_the_log_has_each_operation_with_its_stream_and_order():
    x, side = torch.ones(2, device="cuda"), torch.Stream("cuda")
    with simcuda.logging_streams() as log:
        x.exp_()
        event = torch.Event()
        event.record()
        x.sin_()
        event.wait(side)
        with side:
            x.cos_()
        x.record_stream(side)
    exp, sin, cos, record = (each for each in log if each.name != "free")
    assert [(each.name, each.stream) for each in (exp, sin, cos, record)] == [
        ("exp_", 0),
        ("sin_", 0),
        ("cos_", side.stream_id),
        ("record_stream", side.stream_id),
    ]
    assert exp.is_before(sin) and exp.is_before(cos)
    assert not (sin.is_before(cos) or cos.is_before(sin) or sin.is_before(exp))


def wait_for_cuda_event(main, side):
    event = torch.cuda.Event()
    event.record(main)
    side.wait_event(event)


def wait_through_a_third_stream(main, side):
    third = torch.cuda.Stream()
    third.wait_stream(main)
    side.wait_stream(third)


@pytest.mark.parametrize(
    ("order", "is_ordered"),
    [
        (lambda main, side: None, False),
        (lambda main, side: main.wait_stream(side), False),
        (lambda main, side: side.synchronize(), False),
        (lambda main, side: side.wait_stream(main), True),
        (wait_for_cuda_event, True),
        (wait_through_a_third_stream, True),
        (lambda main, side: main.synchronize(), True),
        (lambda main, side: main.record_event().query(), True),
        (lambda main, side: torch.ones((), device="cuda").item(), True),
    ],
)
def test_a_read_races_with_a_write_on_another_stream_unless_ordered(order, is_ordered):
    x, side = torch.ones(2, device="cuda"), torch.cuda.Stream()
    with simcuda.checking_streams() as races:
        x.exp_()
        order(torch.cuda.current_stream(), side)
        with torch.cuda.stream(side):
            x.sin()
    assert names(races) == ([] if is_ordered else [("exp_", "sin")])


def test_two_reads_or_separate_bytes_do_not_race():
    x = torch.ones(6, device="cuda")
    with simcuda.checking_streams() as races:
        x[:2].exp_()
        x[2:4].sin()
        with torch.cuda.Stream():
            x[2:].cos()
            x[3:].tanh_()
    assert names(races) == [("sin", "tanh_")]


@pytest.mark.parametrize("is_recorded", [False, True])
def test_freeing_races_with_another_streams_read_unless_that_stream_is_recorded(is_recorded):
    x, side = torch.ones(2, device="cuda"), torch.cuda.Stream()
    with simcuda.checking_streams() as races:
        with side:
            x.sin()
        if is_recorded:
            x.record_stream(side)
        del x
    assert names(races) == ([] if is_recorded else [("sin", "free")])


def test_autograd_orders_its_own_streams_and_devices():
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    with simcuda.logging_streams() as log:
        w = torch.ones(2, device="cuda", requires_grad=True)
        hidden = w.exp()
        side.wait_stream(main)
        hidden.record_stream(side)
        with side:
            y = hidden.sin()
        main.wait_stream(side)
        y.record_stream(main)
        y.to("cuda:1").sum().backward()
        w.grad.neg_()
    assert [each.stream for each in log if each.name == "cos"] == [side.stream_id]
    assert simcuda.races_in(log) == []
