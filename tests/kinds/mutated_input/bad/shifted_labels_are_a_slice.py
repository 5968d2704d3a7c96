import torch


def split(ids):
    labels = ids[:, 1:]
    labels[labels == 0] = -100  # hinted by run
    return ids[:, :-1], labels


inputs, labels = split(torch.tensor([[4, 0, 2, 0]]))
print(inputs.tolist(), labels.tolist())
