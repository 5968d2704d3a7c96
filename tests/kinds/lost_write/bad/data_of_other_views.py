import torch


def initialise(first, second, third):
    first[0].data = torch.ones(2)  # blamed by run and check
    #> first[0] = 1
    second.t().data = torch.ones(2, 2).triu()  # blamed by run and check
    #> second += torch.ones(2, 2).tril()
    lower = third[1:]
    lower.data = torch.ones(1, 2)  # blamed by run and check
    #> third[1:] = 1


a, b, c = torch.zeros(2, 2), torch.zeros(2, 2), torch.zeros(2, 2)
initialise(a, b, c)
print(a, b, c)
