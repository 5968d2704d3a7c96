import torch

position, path, losses = torch.zeros(2), [], []
for _ in range(6):
    position = position.clone()
    position += 1
    path.append(position)
    loss = position.sum()
    loss /= 2
    losses.append(loss.detach())
print(torch.stack(path), torch.stack(losses))
