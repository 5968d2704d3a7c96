#: exhaustive
import torch
import torch.nn.functional as F
from torch import nn

class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.scale, self.decoder = nn.Linear(4, 2), nn.Linear(4, 2), nn.Linear(2, 4)

    def forward(self, x):
        posterior = torch.distributions.Normal(self.mean(x), F.softplus(self.scale(x)))
        return self.decoder(posterior.sample())  # blamed by run
        #> return self.decoder(posterior.rsample())


model = Autoencoder()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    loss = F.mse_loss(model(x), x)
    loss.backward()
    optimizer.step()
