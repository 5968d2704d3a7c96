import torch

undo = []


def move(position):
    undo.append(position)  # blamed by run
    #> undo.append(position.clone())
    position += 1


board = torch.zeros(2)
move(board)
board[:] = undo.pop()
