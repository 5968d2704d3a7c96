import torch


def step(weight):
    master = weight.float()
    master -= 0.1
    print(master.norm().item())
    weight.copy_(master)
    return weight.sum().item()


print(step(torch.ones(2)), step(torch.ones(2, dtype=torch.bfloat16)))
