#: exhaustive
#: fix leaves it
import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
outputs = []
model.register_forward_hook(lambda module, inputs, output: outputs.append(output))  # blamed by run
for _ in range(18):
    optimizer.zero_grad()
    loss = model(torch.randn(3)).square()
    (loss + outputs[-1].abs()).backward()
    #+ outputs.clear()
    optimizer.step()
print(len(outputs))
del outputs
