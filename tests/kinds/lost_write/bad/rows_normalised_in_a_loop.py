import torch


def normalise(matrix):
    for row in matrix:
        total = row.sum()
        row = row / total  # blamed by run and check
        #> row /= total


table = torch.ones(2, 4)
normalise(table)
print(table)
