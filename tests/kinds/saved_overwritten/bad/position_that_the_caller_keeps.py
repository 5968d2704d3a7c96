import torch


def attend(weight, position):
    scores = weight * position
    #> scores = weight * position.clone()
    position += 1  # blamed by run and check
    return scores + position


weight, position = torch.ones(3, requires_grad=True), torch.ones(3)
(attend(weight, position) + attend(weight, position)).sum().backward()
print(position)
#: fix leaves it
