import torch

buffer = torch.zeros(2)
for step in range(4):
    buffer.add_(1)
    result = buffer
    if step % 2:
        result = result * 2
    buffer.copy_(result)
print(buffer)
