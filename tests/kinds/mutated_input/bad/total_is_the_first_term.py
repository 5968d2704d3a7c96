import torch


def objective(x):
    parts, total = {}, None
    for power in (1, 2):
        value = x.pow(power).sum()
        parts[power] = value
        #> parts[power] = value.clone()
        if total is None:
            total = value
        else:
            total += value  # blamed by run
    return total, parts


total, parts = objective(torch.rand(3))
print(total.item(), [each.item() for each in parts.values()])
