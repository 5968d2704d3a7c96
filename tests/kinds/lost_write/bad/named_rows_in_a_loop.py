import torch

memory = torch.zeros(6, 3)
for ids in torch.randperm(6).split(2):
    rows = memory[ids]
    rows.mul_(0.5).add_(torch.randn(2, 3))  # blamed by run and check
    #+ memory[ids] = rows
print(memory)
