import torch
from torch import nn

vectors = torch.ones(3, 2)
frozen = nn.Embedding.from_pretrained(vectors)
trained = nn.Embedding.from_pretrained(vectors, freeze=False)  # hinted by run
#> trained = nn.Embedding.from_pretrained(vectors.clone(), freeze=False)
#: fix leaves it
optimizer = torch.optim.SGD(trained.parameters(), lr=0.1)
trained(torch.tensor([1])).sum().backward()
optimizer.step()
print(frozen.weight)
