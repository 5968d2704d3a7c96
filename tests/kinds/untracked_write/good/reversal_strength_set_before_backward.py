import torch


class ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.x, ctx.strength = x, strength
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return (-ctx.strength * grad).view(ctx.x.shape), None


weight, strength = torch.ones(3, requires_grad=True), torch.zeros(())
for _ in range(3):
    features = weight * 2
    loss = ReverseGradient.apply(features, strength).square().sum()
    features += 1
    strength.fill_(1 / loss.item())
    (loss + features.sum()).backward()
