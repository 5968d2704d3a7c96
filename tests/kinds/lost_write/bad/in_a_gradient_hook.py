import torch


def freeze_rows(gradient):
    gradient = gradient.clone()
    gradient[[0, 2]].zero_()  # blamed by run and check
    #> gradient[[0, 2]] = 0
    return gradient


w = torch.ones(3, 2, requires_grad=True)
w.register_hook(freeze_rows)
w.sum().backward()
print(w.grad)
