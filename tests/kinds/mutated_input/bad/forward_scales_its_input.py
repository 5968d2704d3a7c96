import torch
from torch import nn


class Scorer(nn.Module):
    def forward(self, embeddings):
        embeddings *= 2  # blamed by run and check
        #> embeddings = embeddings * 2
        return embeddings.sum()


model, prompt = Scorer(), torch.rand(3)
print(model(prompt).item(), model(prompt).item())
