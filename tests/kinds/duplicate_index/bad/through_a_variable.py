import torch

counts, ids = torch.zeros(4), torch.tensor([2, 2, 1])
raised = counts[ids] + 1
counts[ids] = raised  # blamed by run and check
#> counts += torch.tensor([0, 1, 2, 0])
#: fix leaves it
