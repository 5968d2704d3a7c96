import torch


def terms(x):
    yield x.sum()
    yield x.square().sum()


total = None
for term in terms(torch.rand(3)):
    print(term.item())
    if total is None:
        total = term
    else:
        total += term
print(total.item())
