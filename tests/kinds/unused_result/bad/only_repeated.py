import torch

speed = torch.ones(3)
for _ in range(4):
    speed.mul(0.9)  # hinted by run and check
print(speed)
