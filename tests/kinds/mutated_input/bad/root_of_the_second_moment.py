import torch


class Scaled(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            squares = self.state[p].setdefault("squares", torch.zeros_like(p))
            squares.addcmul_(p.grad, p.grad)
            scale = squares.sqrt_().add_(1e-8)  # blamed by run
            #> scale = squares.sqrt().add(1e-8)
            p.addcdiv_(p.grad, scale, value=-0.1)


w = torch.ones(2, requires_grad=True)
optimizer = Scaled([w], {})
for _ in range(3):
    optimizer.zero_grad()
    w.square().sum().backward()
    optimizer.step()
