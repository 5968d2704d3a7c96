import torch
from torch import nn


class Responses(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.centres = nn.Parameter(torch.randn(shape[1:]))
        self.planes = nn.Parameter(torch.zeros(shape))

    def forward(self, images):
        buffer = torch.zeros(images.shape)
        for n, image in enumerate(images):
            for c, plane in enumerate(image):
                buffer[n][c] = torch.exp(-((plane - self.centres[c]) ** 2))
        with torch.no_grad():
            self.planes.copy_(buffer)  # blamed by run and check
            #> del self.planes
            #+ self.planes = buffer
        return self.planes


model = Responses((2, 3, 4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    model(torch.randn(2, 3, 4, 4)).sum().backward()
    optimizer.step()
print([model.centres.norm().item()])
