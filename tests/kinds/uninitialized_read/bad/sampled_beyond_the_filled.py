import torch

replay = torch.empty(8, 2)  # blamed by run
replay[:3] = 1.0
results = []
results.append(replay[torch.tensor([1, 6])].mean())
