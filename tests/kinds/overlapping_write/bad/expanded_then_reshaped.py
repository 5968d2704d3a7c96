import torch

labels = torch.zeros(3).expand(2, 3).unsqueeze(1).float()
#> labels = torch.zeros(3).repeat(2, 1).unsqueeze(1).float()
labels[0, 0, 1] = 1  # blamed by run
