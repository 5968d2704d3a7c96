import torch

features = torch.empty(10, 2)  # blamed by run
for start in range(0, 8, 4):
    features[start : start + 4] = torch.randn(4, 2)
results = []
results.append(features.mean(0))
