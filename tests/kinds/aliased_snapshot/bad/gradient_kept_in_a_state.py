import torch

w, states = torch.nn.Parameter(torch.ones(2)), {}
states[w] = {"before": torch.zeros(2)}
for _ in range(3):
    w.square().sum().backward()
    grad, state = w.grad, states[w]
    print((grad - state["before"]).norm())
    state["before"] = grad  # blamed by run
    #> state["before"] = grad.clone()
