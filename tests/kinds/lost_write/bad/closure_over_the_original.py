import torch


def main():
    grid = torch.zeros(3, 3)
    corners = grid[[0, 2]]
    corners += 1  # blamed

    def show():
        print(grid)

    show()


main()
