import torch


def mask_tokens(tokens, hidden):
    labels = tokens
    #> labels = tokens.clone()
    labels[~hidden] = -100  # blamed by run
    tokens[hidden] = 0
    return tokens, labels


tokens, labels = mask_tokens(torch.tensor([5, 6, 7]), torch.tensor([False, True, False]))
print(tokens.tolist(), labels.tolist())
