import torch


def with_offset(x, offset=torch.ones(2)):  # noqa: B008
    offset += x  # blamed by run
    #> offset = offset + x
    return offset.sum().item()


print(with_offset(torch.ones(2)), with_offset(torch.ones(2)))
