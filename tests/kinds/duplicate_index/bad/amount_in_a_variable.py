import torch


def charge(balances, accounts, fee, rebate):
    balances[accounts] = balances[accounts] - (fee - rebate)  # blamed by run and check
    #> balances -= (fee - rebate) * accounts.bincount(minlength=3)


balances = torch.full((3,), 10.0)
charge(balances, torch.tensor([0, 2, 0]), 2, 0.5)
print(balances)
