import torch


def normalise_(image):
    image = image.float()
    image -= image.mean()  # blamed by run


pixels = torch.arange(6, dtype=torch.uint8)
normalise_(pixels)
print(pixels)
