import torch


class Sampler:
    def sample(self, logits):
        self.raw = logits  # hinted by run and check
        #> self.raw = logits.clone()
        logits /= 2
        return logits.softmax(0)

    def confidence(self):
        return self.raw.max()


sampler = Sampler()
print(sampler.sample(torch.arange(3.0)), sampler.confidence())
#: fix leaves it
