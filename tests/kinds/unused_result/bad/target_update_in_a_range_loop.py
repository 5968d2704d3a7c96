import torch

target, online = [torch.zeros(2)], [torch.ones(2)]
for at in range(1):
    target[at].lerp(online[at], 0.1)  # blamed by run
    #> target[at].lerp_(online[at], 0.1)
print(target[0])
