import copy

from torch import nn
from torch.nn.utils import prune

model = nn.Sequential(nn.Linear(2, 2))
prune.l1_unstructured(model[0], "weight", 0.5)
#+ model[0].weight = model[0].weight.detach()
copy.deepcopy(model)  # blamed by run
#: fix leaves it
