import torch


def time_it(operation, x):
    for _ in range(2):
        operation(x[[0, 1]])


x = torch.randn(4, 2)
time_it(lambda part: part.mul_(2), x)


def checked(values):
    values = values.double()
    values /= values.sum()
    assert torch.isfinite(values).all()


checked(x.abs())


def cumulative(values, verbose=False):
    wide = values.double()
    wide.cumsum_(0)
    if verbose:
        print(wide)


cumulative(x)
