import torch
from torch import nn

def fit(model, opt, scores):
    best = None
    for score in scores:
        model(torch.ones(1)).backward()
        opt.step()
        if score > 0:
            best = {k: v.detach() for k, v in model.state_dict().items()}  # blamed by run and check
            #> best = {k: v.clone() for k, v in model.state_dict().items()}
    model.load_state_dict(best)
net = nn.Linear(1, 1, bias=False)
nn.init.zeros_(net.weight)
eval("fit")(net, torch.optim.SGD(net.parameters(), lr=1), [1, 0])
print(net.weight.item() != -1)
