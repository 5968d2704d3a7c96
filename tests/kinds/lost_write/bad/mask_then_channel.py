import torch


def overlay(image, region):
    canvas = image.clone()
    canvas[0, :] = 0.0
    canvas[..., 2][region] = 0.0
    canvas[region][:, 0] = 1.0  # blamed by run and check
    #> canvas[..., 0][region] = 1.0
    return canvas.clamp_(0.0, 1.0)


frames = torch.rand(3, 6, 6, 3)
heat = torch.rand(3, 6, 6)
painted = []
for frame, score in zip(frames, heat, strict=False):
    painted.append(overlay(frame, score > 0.6))
print(torch.stack(painted).mean((0, 1, 2)).tolist())
