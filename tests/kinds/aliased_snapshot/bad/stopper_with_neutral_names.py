#+ import copy
import torch
from torch import nn


class Stopper:
    bar = 0

    def update(self, score, model):
        if score > self.bar:
            self.bar = score
            self.handle = model.state_dict()  # blamed by run and check
            #> self.handle = copy.deepcopy(model.state_dict())


stopper, net = eval("Stopper")(), nn.Linear(1, 1)
stopper.update(1, net)
net.bias.data.fill_(7)
print(stopper.handle["bias"] == 7)
