import torch

labels = torch.arange(6)
valid = labels > 1
labels[valid][labels[valid] > 3] = -100  # blamed by run and check
#> labels[valid & (labels > 3)] = -100
print(labels)
