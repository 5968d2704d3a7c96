"""Trains on two ranks: `torchrun --nproc-per-node 2 distributed_job.py FOLDER VARIANT`.

Each rank leaves its final weights in FOLDER, for DDP and both FSDPs. VARIANT says how rank 1 scales an activation.
"""

import gc
import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy


class Model(nn.Module):
    def __init__(self, variant):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Linear(8, 2)
        self.middle = nn.Linear(8, 8)
        self.variant = variant

    def forward(self, x):
        h = self.middle(self.norm(self.first(x))).tanh()
        if dist.get_rank() == 1:
            if self.variant == "correct":
                h = h.clone()
            if self.variant == "silent":
                h.data[:, :3] *= 2
            else:
                h[:, :3] *= 2
        return self.last(h)


def sharded(model):
    mesh = init_device_mesh("cpu", (2,))
    for layer in (model.first, model.middle, model.last, model):
        fully_shard(layer, mesh=mesh)
    return model


def flat_sharded(model):
    return FullyShardedDataParallel(
        model, auto_wrap_policy=ModuleWrapPolicy([nn.Linear]), device_id=torch.device("cpu")
    )


def train(wrap, variant):
    torch.manual_seed(0)
    model = wrap(Model(variant))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    torch.manual_seed(dist.get_rank())
    for _ in range(3):
        optimizer.zero_grad()
        for _ in range(2):
            loss = model(torch.randn(5, 6)).square().mean()
            loss.backward()
        dist.all_reduce(loss.detach())
        optimizer.step()
    local = (each.to_local() if hasattr(each, "to_local") else each for each in model.parameters())
    return [each.flatten().tolist() for each in local]


def gradient_across_a_collective():
    w, shared = torch.ones(2, requires_grad=True), torch.full((2,), 1.0 + dist.get_rank())
    loss = (w * (shared if sys.argv[2] == "in-place" else shared.clone())).sum()
    dist.all_reduce(shared)
    loss.backward()
    return w.grad.tolist()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    wraps = {"ddp": nn.parallel.DistributedDataParallel, "fsdp2": sharded, "fsdp1": flat_sharded}
    if not hasattr(torch.cpu.Stream, "record_event"):  # then `fully_shard` needs a GPU
        del wraps["fsdp2"]
    results = {name: train(wrap, sys.argv[2]) for name, wrap in wraps.items()}
    results["collective"] = gradient_across_a_collective()
    Path(sys.argv[1], f"rank{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.barrier()
    gc.collect()
    dist.destroy_process_group()
    time.sleep(0.5)  # PyTorch aborts if a thread of gloo frees a tensor while Python shuts down
