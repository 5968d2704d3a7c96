import torch


def test_sum_leaves_its_input_alone():
    x = torch.ones(2, 2)
    x.sum(dim=0)  # hinted by run and check
    assert x.equal(torch.ones(2, 2))


test_sum_leaves_its_input_alone()
matrix = torch.eye(2)
torch.linalg.cholesky(matrix)  # hinted by run and check
matrix.mm(matrix)  # hinted by run and check
matrix.mean()  # hinted by run and check
torch.multinomial(matrix, 1)  # hinted by run and check
print(matrix)
