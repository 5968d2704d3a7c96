import torch

labels = torch.arange(6)
valid = labels > 1
labels[valid][labels[valid] > 3] = -100  # blamed
print(labels)
