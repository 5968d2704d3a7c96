from torch import nn

model = nn.Linear(2, 1)
backup = {}
for name, p in model.named_parameters():
    backup[name] = p.data  # blamed by run
    #> backup[name] = p.data.clone()
    p.data.add_(0.1)
for name, p in model.named_parameters():
    p.data = backup[name]
