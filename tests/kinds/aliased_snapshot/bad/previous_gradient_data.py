import torch

weight, memory = torch.ones(2, requires_grad=True), {}
for _ in range(3):
    weight.square().sum().backward()
    if memory:
        print((weight.grad - memory["gradient"]).norm())
    memory["gradient"] = weight.grad.data  # blamed by run
    #> memory["gradient"] = weight.grad.clone()
