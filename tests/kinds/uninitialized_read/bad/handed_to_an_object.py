import torch


class Summary:
    def __init__(self, scores):
        self.scores = scores

    def show(self):
        print(len(self.scores.tolist()))


def main():
    summary = Summary(torch.empty(4) * 2)  # blamed by run and check
    summary.show()


main()
