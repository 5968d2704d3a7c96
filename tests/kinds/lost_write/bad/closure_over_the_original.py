import torch


def main():
    grid = torch.zeros(3, 3)
    corners = grid[[0, 2]]
    corners += 1  # blamed by run and check
    #+ grid[[0, 2]] = corners

    def show():
        print(grid)

    show()


main()
