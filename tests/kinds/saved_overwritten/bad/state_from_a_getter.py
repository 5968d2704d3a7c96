import torch


class Decay:
    def __init__(self):
        self.weight, self.scale = torch.ones(3, requires_grad=True), torch.ones(3)

    def state(self):
        return self.scale

    def __call__(self, given=None):
        scale = self.state() if given is None else given
        scaled = self.weight * scale
        #> scaled = self.weight * scale.clone()
        scale *= 0.5  # blamed by run and check
        return scaled + scale


decay = Decay()
(decay() + decay()).sum().backward()
#: fix leaves it
