import torch

data = torch.arange(10.0)
print(data[: len(data) * 0.75])  # blamed by run
