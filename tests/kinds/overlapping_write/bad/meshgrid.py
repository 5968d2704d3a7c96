import torch

rows, columns = torch.meshgrid(torch.arange(3.0), torch.arange(4.0), indexing="ij")
rows[0, 1] = 9.0  # blamed
