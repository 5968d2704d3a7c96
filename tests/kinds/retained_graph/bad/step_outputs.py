import torch
from torch import nn


class Task(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(3, 2)
        self.outputs = []

    def training_step(self, x, number):
        scores = self.net(x)
        loss = scores.square().mean()
        self.outputs.append({"loss": loss, "scores": scores.softmax(1), "number": number})  # blamed by run
        #> self.outputs.append({"loss": loss.detach(), "scores": scores.softmax(1).detach(), "number": number})
        return loss


task = Task()
optimizer = torch.optim.SGD(task.parameters(), lr=0.01)
for number in range(10):
    loss = task.training_step(torch.randn(4, 3), number)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(task.outputs[0]["scores"].requires_grad)
