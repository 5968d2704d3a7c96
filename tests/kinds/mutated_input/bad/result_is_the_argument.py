import torch


def cut_out(image):
    out = image
    #> out = image.clone()
    out[:2] = 0  # blamed by run
    return out


image = torch.rand(4)
covered = cut_out(image)
print(covered.sum().item(), image.sum().item())
