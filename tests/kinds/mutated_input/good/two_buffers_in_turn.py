import torch

front, back = torch.rand(2), torch.rand(2)
current = front
for _ in range(3):
    current += 1
    print(current.sum().item())
    current = back if current is front else front
print((front + back).tolist())
