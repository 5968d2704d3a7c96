#: exhaustive
import torch
from torch import nn

class Trainer:
    def __init__(self):
        self.encoder, self.decoder, self.judge = nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 1)
        self.opt = torch.optim.SGD([*self.encoder.parameters(), *self.decoder.parameters()], lr=0.1)
        self.judge_opt = torch.optim.SGD(self.judge.parameters(), lr=0.1)

    def train(self, batches):
        for real in batches:
            fake = self.decoder(self.encoder(real))
            (-self.judge(fake).mean()).backward()
            #> (-self.judge(fake).mean()).backward(inputs=[*self.encoder.parameters(), *self.decoder.parameters()])
            (self.judge(fake.detach()).mean() - self.judge(real).mean()).backward()
        self.opt.step()
        self.judge_opt.step()  # blamed by run
        self.opt.zero_grad()
        self.judge_opt.zero_grad()


trainer = Trainer()
for batches in torch.randn(3, 8, 5, 2):
    trainer.train(batches)
