import torch

blank = torch.zeros(2)
frames = [blank] * 2  # hinted by run
#> frames = [blank.clone() for _ in range(2)]
#: fix leaves it
for at in range(2):
    frames[at].copy_(torch.full((2,), at + 1.0))
print(frames)
