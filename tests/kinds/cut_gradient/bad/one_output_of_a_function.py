#: exhaustive
import torch

def edges(image):
    return image.detach().diff().abs()  # hinted by run


image = torch.randn(6, requires_grad=True)
(image.square().mean() + edges(image * 2).mean()).backward()
print(image.grad)
