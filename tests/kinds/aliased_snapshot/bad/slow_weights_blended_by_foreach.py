import torch

w = torch.nn.Parameter(torch.ones(3))
optimizer = torch.optim.SGD([w], lr=0.1)
state = {"slow": w.detach()}  # blamed by run and check
#> state = {"slow": w.detach().clone()}
for _ in range(3):
    optimizer.zero_grad()
    w.square().sum().backward()
    optimizer.step()
    with torch.no_grad():
        torch._foreach_lerp_([w], [state["slow"]], 0.5)
        torch._foreach_copy_([state["slow"]], [w])
