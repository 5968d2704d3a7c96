import torch

values, slots = torch.randn(5, 2), torch.tensor([0, 3, 1, 3, 2])
packed = torch.zeros(4, 2)
packed[slots] = values
print(packed[:-1])
padded = torch.zeros(1, 4).scatter(1, slots[None], values[None, :, 0])[:, :3]
print(padded)
