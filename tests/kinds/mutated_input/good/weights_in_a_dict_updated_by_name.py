import torch

w, weights = torch.ones(2, requires_grad=True), {}
weights["w"] = w
for _ in range(2):
    w.grad = None
    weights["w"].square().sum().backward()
    with torch.no_grad():
        w -= 0.1 * w.grad
    print(w.tolist())
