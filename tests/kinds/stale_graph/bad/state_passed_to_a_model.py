import torch
from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(2, 3), nn.Linear(3, 1)

    def forward(self, x, state):
        out, state = self.lstm(x, state)  # blamed by run and check
        return self.head(out), state


model, hidden = Tagger(), None
for chunk in torch.randn(3, 4, 1, 2):
    scores, hidden = model(chunk, hidden)
    scores.sum().backward()
    #+ hidden = (hidden[0].detach(), hidden[1].detach())
