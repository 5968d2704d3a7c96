import torch
import torch.nn as nn


class FeatureCache:
    def __init__(self, rows, width):
        self.store = torch.zeros(rows, width)
        self.seen = torch.zeros(rows, dtype=torch.bool)

    def put(self, ids, feats):
        self.store[ids].copy_(feats)  # blamed by run and check
        #> self.store[ids] = feats
        self.seen[ids] = True


encoder = nn.Sequential(nn.Linear(5, 8), nn.ReLU(inplace=True), nn.Linear(8, 3))
samples = torch.randn(12, 5)
cache = FeatureCache(12, 3)
with torch.no_grad():
    for ids in torch.randperm(12).split(4):
        feats = encoder(samples[ids])
        feats.div_(feats.norm(dim=1, keepdim=True))
        cache.put(ids, feats)
print(cache.store[cache.seen].mean(0).tolist())
