import torch

rows, table = [[1, 2], [3, 4]], {(0, 1): [1], True: [2]}
rows[1:] = rows[:-1]
rows[0][1] += 1
table[0, 1][0] = 5
table[rows == rows][0] = 1
seen = set()
seen.add(1)
history = []
for _ in range(3):
    rows += [[0]]
    history.append(rows)
print(seen)
