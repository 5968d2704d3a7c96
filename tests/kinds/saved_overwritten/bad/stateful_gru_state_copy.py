import torch
from torch import nn


class StatefulGRU(nn.Module):
    def __init__(self, n_in, n_hidden, batch):
        super().__init__()
        self.cell = nn.GRUCell(n_in, n_hidden)
        self.register_buffer("state", torch.zeros(batch, n_hidden))
        self.register_buffer("frames_seen", torch.zeros(()))

    def forward(self, chunk):
        h = self.state
        #> h = self.state.clone()
        outputs = chunk.new_empty(len(chunk), *h.shape)
        for t, frame in enumerate(chunk):
            h = self.cell(frame, h)
            outputs[t] = h
        with torch.no_grad():
            self.state.copy_(h)  # blamed by run and check
            self.frames_seen += len(chunk)
        return outputs


rnn = StatefulGRU(3, 5, batch=2)
stream = torch.randn(12, 2, 3)
for chunk in stream.split(4):
    rnn(chunk).square().mean().backward()
print([p.grad.norm().item() for p in rnn.parameters()])
