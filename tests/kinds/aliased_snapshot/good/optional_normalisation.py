import torch


def predict(x, weights, is_training):
    x = x.float()
    x -= x.mean()
    if is_training:
        return (x * weights).sum()
    return weights.sum()


pixels = torch.arange(3)
print(predict(pixels, torch.ones(3), False))


class Sampler:
    def __init__(self, scores):
        self.scores = scores[scores > 0]

    def decay(self):
        self.scores *= 0.5

    def draw(self):
        return torch.multinomial(self.scores, 1)


scores = torch.ones(3)
Sampler(scores).decay()
