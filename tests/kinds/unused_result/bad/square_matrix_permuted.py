import torch


def transform(points, matrix):
    matrix.permute(1, 0)  # blamed by run and check
    #> matrix = matrix.permute(1, 0)
    return points @ matrix


print(transform(torch.ones(1, 2), torch.tensor([[1.0, 2], [3, 4]])))
