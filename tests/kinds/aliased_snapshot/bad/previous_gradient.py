import torch

weight, previous = torch.ones(2, requires_grad=True), None
for _ in range(3):
    weight.square().sum().backward()
    if previous is not None:
        print((weight.grad - previous).norm())
    previous = weight.grad  # blamed by run
    #> previous = weight.grad.clone()
    with torch.no_grad():
        weight -= 0.1 * weight.grad
    weight.grad.zero_()
