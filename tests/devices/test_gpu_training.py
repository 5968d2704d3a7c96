"""The ways in which people train on a GPU get no finding, and give the same bits, watched or protected."""

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from support.oracle import cloning_every_save
from support.sameness import assert_undisturbed
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, TensorDataset

import torchsan

pytestmark = pytest.mark.cuda


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.ReLU(inplace=True), nn.Linear(16, 4)).cuda()


def batches():
    return DataLoader(TensorDataset(torch.randn(96, 8), torch.randint(4, (96,))), batch_size=4, pin_memory=True)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_mixed_precision_with_steps_that_overflow(dtype, fused):
    def train():
        model, scaler = mlp(), torch.amp.GradScaler(init_scale=2.0**20, growth_interval=2)
        optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
        for x, y in batches():
            optimizer.zero_grad()
            with torch.autocast("cuda", dtype):
                loss = F.cross_entropy(model(x.cuda(non_blocking=True)), y.cuda(non_blocking=True))
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
        return list(model.parameters()), scaler.get_scale()

    assert_undisturbed(train)


def test_a_stream_that_prefetches_into_two_buffers():
    def train():
        model, side = mlp(), torch.cuda.Stream()
        optimizer, buffers = torch.optim.SGD(model.parameters(), 0.1), torch.empty(2, 4, 8, device="cuda").unbind()
        for at, (x, y) in enumerate(batches()):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                buffers[at % 2].copy_(x, non_blocking=True)
            torch.cuda.current_stream().wait_stream(side)
            optimizer.zero_grad()
            F.cross_entropy(model(buffers[at % 2]), y.cuda()).backward()
            optimizer.step()
        return list(model.parameters())

    assert_undisturbed(train)


def test_results_that_are_copied_to_pinned_memory():
    def collect():
        model, results = mlp(), torch.empty(24, 4, 4, pin_memory=True)
        with torch.no_grad():
            for at, (x, _) in enumerate(batches()):
                results[at].copy_(model(x.cuda()), non_blocking=True)
        torch.cuda.synchronize()
        return results.sum(0)

    assert_undisturbed(collect)


def test_saves_that_are_kept_on_the_host():
    def gradients():
        model = mlp()
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            model(torch.randn(4, 8, device="cuda")).square().sum().backward()
        return [each.grad for each in model.parameters()]

    assert_undisturbed(gradients)


@pytest.mark.parametrize("backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION], ids=str)
def test_protect_restores_what_fused_attention_saved(backend):
    def gradient(block):
        torch.manual_seed(0)
        x = torch.randn(3, 2, 2, 16, 32, device="cuda", dtype=torch.half, requires_grad=True)
        with block(), sdpa_kernel(backend):
            packed = x * 1
            out = F.scaled_dot_product_attention(*packed, dropout_p=0.1, is_causal=True)
            packed.detach()[1, :, :, 3].zero_()
            return torch.autograd.grad(out.mul_(2).square().sum(), x)

    torch.testing.assert_close(gradient(torchsan.protect), gradient(cloning_every_save))


@pytest.fixture
def nccl():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def sharded(model):
    from torch.distributed.fsdp import fully_shard

    fully_shard(model[0])
    return fully_shard(model)


def flat_sharded(model):
    from torch.distributed.fsdp import FullyShardedDataParallel

    return FullyShardedDataParallel(model, use_orig_params=True)


WRAPPERS = {
    "DataParallel": nn.DataParallel,
    "DDP": nn.parallel.DistributedDataParallel,
    "DDP with bucket views": lambda model: nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True),
    "fully_shard": sharded,
    "FSDP": flat_sharded,
}


@pytest.mark.simcuda_lacks("NCCL")
@pytest.mark.filterwarnings("ignore:FSDP is switching")
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_one_rank_of_a_parallel_job(wrap, nccl):
    def train():
        model, losses = wrap(mlp()), []
        optimizer = torch.optim.AdamW(model.parameters())
        for x, y in batches():
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x.cuda()), y.cuda())
            loss.backward()
            optimizer.step()
            losses.append(loss.detach().clone())
            dist.all_reduce(losses[-1])
        return losses

    assert_undisturbed(train)
