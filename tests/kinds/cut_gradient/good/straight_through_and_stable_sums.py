#: exhaustive
import torch
import torch.nn.functional as F

x = torch.randn(6, requires_grad=True)
soft = x.softmax(0)
hard = F.one_hot(soft.argmax(), 6).float()
((hard - soft.detach() + soft) * torch.arange(6)).sum().backward()
(x + (x.round() - x).detach()).sum().backward()
largest = x.max().detach()
((x - largest).exp().sum().log() + largest).backward()
