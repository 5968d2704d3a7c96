import torch


def train(weight):
    loss = weight.square().sum()
    loss.backward()
    with torch.no_grad():
        weight = weight - 0.1 * weight.grad  # blamed by run and check
        #> weight -= 0.1 * weight.grad
    return loss.item()


w = torch.ones(2, requires_grad=True)
print(train(w), train(w))
