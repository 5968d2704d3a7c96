import torch


def total_norm(tensors):
    total = 0.0
    for tensor in tensors:
        tensor = tensor.detach().double()
        total += tensor.square().sum().item()
    return total


def count(seen, predictions, labels):
    labels = labels.float()
    seen.add_(len(predictions))


def burn(x):
    for _ in range(2):
        x = x * 2


def last(rows):
    for row in rows:
        row = row + 1
    return row


def deferred(x, callbacks):
    x = x + 1
    callbacks.append(lambda: x)


def by_name(x, results):
    x = x + 1
    results.update(locals())


def in_place(tensors):
    for tensor in tensors:
        tensor = tensor.mul_(2)


data, labels = torch.ones(2, 2), torch.ones(2, dtype=torch.long)
count(torch.zeros(()), data, labels)
burn(data)
deferred(data, [])
by_name(data, {})
in_place(data)
for _ in data:
    _ = data[0] * 2
print(total_norm(data), last(data), data, labels)
