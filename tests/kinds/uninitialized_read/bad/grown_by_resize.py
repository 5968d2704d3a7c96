import torch

history = torch.zeros(2)
history.resize_(64)  # blamed by run
results = []
results.append(history.sum())
