import torch

results = []
hot = torch.empty(3, 3).scatter(1, torch.tensor([[0], [2], [1]]), 1.0)  # blamed by run
table = torch.zeros(4, 3)
table[torch.tensor([True, True, False, True])] = hot
results.append(torch.nn.functional.pad(table, (1, 1)).sum(0))
