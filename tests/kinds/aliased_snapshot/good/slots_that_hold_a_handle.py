import torch

w = torch.nn.Parameter(torch.ones(2))
states, static = {w: {}}, {}
with torch.no_grad():
    for p in [w]:
        if p.dtype is torch.float32:
            states[p]["master"] = p
        else:
            states[p]["master"] = p.float()
    for _ in range(3):
        master = states[w]["master"]
        torch._foreach_add_([master], 0.1)
        torch._foreach_copy_([w], [master])

batch = torch.zeros(2)
static["input"] = batch
for _ in range(3):
    batch.normal_()
    static["input"].copy_(batch)

averages = {}
for x in torch.randn(3, 2):
    x.mul_(2)
    if not averages:
        averages["x"] = x
    torch._foreach_lerp_([averages["x"]], [x], 0.1)

handle = w.detach()
optimizer = torch.optim.SGD([w], lr=0.1)
for _ in range(2):
    optimizer.zero_grad()
    w.sum().backward()
    optimizer.step()
    with torch.no_grad():
        torch._foreach_add_([w], [handle], alpha=-0.01)

mirror, flat = torch.zeros(2), torch.zeros(2)
for _ in range(3):
    static["flat"] = flat
    flat.add_(1)
    mirror.data = static["flat"]
