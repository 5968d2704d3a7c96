"""Host syncs as CUDA's own profiler counts them, and streams that really race."""

import pytest
import torch
from support.device_steps import BLOCKS, ORDINARY, UNUSUAL, added_syncs, indices_on_the_host

import torchsan

pytestmark = [pytest.mark.cuda, pytest.mark.simcuda_lacks("CUDA's profiler, and kernels that run later")]


def syncs(step, times):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(times):
            step()
    return sum(event.name.endswith("Synchronize") for event in profile.events())


def test_the_profiler_counts_a_sync():
    x = torch.ones(1, device="cuda")
    assert syncs(x.item, 5) - syncs(x.sum, 5) == 5


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("make", ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_step_gains_no_sync(make, block):
    make()()  # libraries wait while they load
    assert added_syncs(syncs, make, block, times=20) == 0


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("make", [*UNUSUAL.values(), indices_on_the_host], ids=[*UNUSUAL, "indices on the host"])
def test_no_check_syncs_on_every_step_for_ever(make, block):
    assert added_syncs(syncs, make, block, skip=90, times=15) == 0


@pytest.mark.parametrize("elements", [4, 4096])
def test_backward_waits_for_a_copy_on_a_stream_that_lags(elements):
    w, side = torch.randn(4096, device="cuda", requires_grad=True), torch.cuda.Stream()
    with torchsan.protect():
        y = w.exp()
        loss = y.sum()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000_000)
            y.detach()[:elements].zero_()
        loss.backward()
    assert torch.equal(w.grad, w.exp())
    torch.cuda.synchronize()
