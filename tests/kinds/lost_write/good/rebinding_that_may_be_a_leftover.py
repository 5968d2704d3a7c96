import torch


def total_of(rows):
    total = torch.zeros(2)
    for row in rows:
        total += row
        row = row * 2  # hinted by run and check
    return total


data = torch.ones(2, 2)
print(total_of(data), data)
