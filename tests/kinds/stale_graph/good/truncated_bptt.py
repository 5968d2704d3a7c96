import torch
import torch.nn as nn
import torch.nn.functional as F

rnn, head = nn.GRU(1, 6, batch_first=True), nn.Linear(6, 1)
opt = torch.optim.SGD([*rnn.parameters(), *head.parameters()], lr=0.1)
wave = torch.linspace(0, 9, 25).sin().view(1, -1, 1)
hidden = torch.zeros(1, 1, 6)
cutters = [torch.Tensor.detach, lambda h: h.data, lambda h: torch.tensor(h.tolist())]
losses = []
for chunk, start in enumerate(range(0, 24, 4)):
    hidden = cutters[chunk % 3](hidden)
    out, hidden = rnn(wave[:, start : start + 4], hidden)
    loss = F.mse_loss(head(out), wave[:, start + 1 : start + 5])
    opt.zero_grad()
    loss.backward()
    opt.step()
    losses.append(loss.item())
print(losses)
