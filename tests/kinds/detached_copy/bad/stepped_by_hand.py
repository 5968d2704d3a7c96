import torch

angle, shift = torch.tensor(0.3, requires_grad=True), torch.zeros(2, requires_grad=True)
for x in torch.randn(3, 2):
    angle.grad = shift.grad = None
    direction = torch.tensor([angle.cos(), angle.sin()])  # blamed by run
    #> direction = torch.stack([angle.cos(), angle.sin()])
    (direction * x + shift).square().sum().backward()
    with torch.no_grad():
        for p in (angle, shift):
            if p.grad is not None:
                p -= 0.1 * p.grad
