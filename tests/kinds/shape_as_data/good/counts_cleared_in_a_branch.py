import torch


def counts(hits, total, is_padding):
    pair = torch.LongTensor([hits, total])  # hinted by run and check
    if is_padding:
        pair.zero_()
    return pair


print(counts(3, 4, True), counts(3, 4, False))
