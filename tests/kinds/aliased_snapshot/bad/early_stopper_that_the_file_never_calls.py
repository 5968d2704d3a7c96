import torch
#+ import copy
from torch import nn

class Stopper:
    def update(self, score, model):
        if score > 0:
            self.best_weights = model.state_dict()  # hinted by run and check
            #> self.best_weights = copy.deepcopy(model.state_dict())
stopper, net = eval("Stopper")(), nn.Linear(1, 1)
stopper.update(1, net)
net.bias.data.fill_(7)
print(stopper.best_weights["bias"] == 7)
#: fix leaves it
