import torch


def windows():
    buffer = torch.zeros(2)
    for at in range(4):
        buffer.fill_(at)
        yield buffer  # blamed by run
        #> yield buffer.clone()


print(torch.stack(list(windows())))
