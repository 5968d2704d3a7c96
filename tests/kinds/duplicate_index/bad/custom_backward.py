import torch
from torch import nn

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
weights = [*net.parameters(), *head.parameters()]
x = torch.randn(6, 4)


def descend(loss):
    for each in weights:
        each.grad = None
    loss.backward()
    with torch.no_grad():
        for each in weights:
            each -= 0 if each.grad is None else 0.1 * each.grad


class Pick(torch.autograd.Function):
    @staticmethod
    def forward(ctx, table, index):
        ctx.save_for_backward(table, index)
        return table[index]
    @staticmethod
    def backward(ctx, grad):
        table, index = ctx.saved_tensors
        total = torch.zeros_like(table)
        total[index] += grad  # blamed by run
        #> total.index_add_(0, index, grad)
        return total, None
descend(head(Pick.apply(net(x), torch.tensor([0, 0, 1]))).mean())
