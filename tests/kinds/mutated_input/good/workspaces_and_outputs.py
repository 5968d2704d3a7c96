import torch


def largest_root(largest, new):
    torch.maximum(largest, new, out=largest)
    return largest.sqrt()


def square_into(first, second, is_first):
    result = first if is_first else second
    torch.mul(torch.ones(2), 3, out=result)
    return (result * first).sum()


largest = torch.ones(2)
for step in range(2):
    root = largest_root(largest, torch.full((2,), step + 2.0))
print(root.tolist(), square_into(torch.empty(2), torch.empty(2), True).item())
