import torch


def centre(x, inplace=False):
    if inplace:
        x -= 0.5
        return x
    return x - 0.5


def ramp(out=None):
    result = torch.empty(2) if out is None else out
    result[0], result[1] = 1, 2
    return result


x, buffer = torch.rand(2), torch.zeros(2)
y = centre(x, inplace=True)
filled = ramp(buffer)
print(x.tolist(), y.tolist(), filled.tolist(), buffer.tolist())
