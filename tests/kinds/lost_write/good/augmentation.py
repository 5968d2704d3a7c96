import torch


def cutout(images, rows):
    chosen = images[rows]
    chosen[:, :, 1:3, 1:3] = 0
    return chosen


def mix(images):
    order = torch.randperm(len(images))
    images[:, :, :2] = images[order, :, :2]
    images[0] = images[0].flip(-1)
    images[:, [0, 1]] = images[:, [1, 0]]
    images.mul_(0.7).add_(images.roll(1, 0), alpha=0.3)
    return images


def prepare(sample):
    sample["image"] = sample["image"].float()
    sample["image"] /= 255


batch = torch.rand(4, 2, 4, 4)
unused = cutout(batch, [0, 2])
mix(batch)
sample = {"image": torch.ones(2, 2, dtype=torch.uint8)}
prepare(sample)
