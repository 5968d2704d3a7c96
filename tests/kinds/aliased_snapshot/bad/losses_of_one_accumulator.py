import torch

total, history = torch.zeros(()), []
for x in torch.randn(5):
    total += x
    history.append(total)  # blamed by run and check
    #> history.append(total.clone())
print(torch.tensor(history))
