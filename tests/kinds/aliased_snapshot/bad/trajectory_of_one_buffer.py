import torch

x, path = torch.zeros(2), []
for _ in range(3):
    x += 1
    path.append(x.numpy())  # blamed by run and check
    #> path.append(x.numpy().copy())
print(path[0][0] == 3)
#: differs on a device: .cpu() copies
