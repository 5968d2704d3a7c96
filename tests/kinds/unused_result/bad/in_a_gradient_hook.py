import torch


def clip(gradient):
    gradient.clamp(-0.1, 0.1)  # blamed by run and check
    #> gradient = gradient.clamp(-0.1, 0.1)
    return gradient * 1


w = torch.ones(3, requires_grad=True)
w.register_hook(clip)
(w * 5).sum().backward()
print(w.grad)
