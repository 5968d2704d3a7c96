import torch


def sharpen(logits, temperature):
    logits /= temperature  # hinted by run
    return logits


logits = torch.rand(3)
for temperature in (0.5, 2):
    scaled = sharpen(logits, temperature)
    print(scaled.tolist())
