import torch


@torch.inference_mode()
def detect(image):
    return image.flatten()[:8].view(2, 4) * 2


boxes = detect(torch.rand(3, 3))
boxes[:, [0, 2]] *= 640  # blamed by run and check
#> boxes = boxes * torch.tensor([640, 1, 640, 1])
