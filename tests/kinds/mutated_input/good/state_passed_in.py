import torch


def attend(x, cache, at):
    cache[at] = x
    return cache[: at + 1].mean()


def advance(position, velocity):
    position += velocity
    return position.norm()


cache, position = torch.zeros(3), torch.zeros(2)
for at in range(3):
    print(attend(at + 1.0, cache, at).item(), advance(position, torch.ones(2)).item())
print(cache.tolist(), position.tolist())
