"""Short names for sets of parameters: whole modules where they are whole, and one name for repeated blocks."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby, pairwise

Path = tuple[str, ...]
"""A dotted name in pieces. A subscript is a piece of its own: `critics`, `[0]`, `head`, `weight`."""

_MOST_RANGES = 4


def prefixes_of(paths: Iterable[Path]) -> Counter[Path]:
    """How many of the paths begin with each prefix."""
    return Counter(path[:depth] for path in paths for depth in range(1, len(path) + 1))


def whole_modules(chosen: Collection[Path], sizes: Counter[Path]) -> list[Path]:
    """The outermost modules that lie wholly among the chosen parameters, and the parameters that are left.

    `sizes` is `prefixes_of` all parameters.
    """
    counts = prefixes_of(chosen)

    def outermost(path: Path) -> Path:
        prefixes = (path[:depth] for depth in range(1, len(path)))
        return next((each for each in prefixes if counts[each] == sizes[each]), path)

    return list(dict.fromkeys(map(outermost, chosen)))


def folded(paths: Sequence[Path]) -> list[Path]:
    """`h.0.mlp`, `h.1.mlp` and `h.2.mlp` as `h[0-2].mlp`."""
    for at in reversed(range(max(map(len, paths), default=0))):
        numbers: dict[tuple[Path, Path | None], list[str]] = {}
        for path in paths:
            if at < len(path) and path[at].strip("[]").isdecimal():
                numbers.setdefault((path[:at], path[at + 1 :]), []).append(path[at])
            else:
                numbers[path, None] = []
        paths = [
            before if after is None else (*before, _ranges(pieces), *after)
            for (before, after), pieces in numbers.items()
        ]
    return list(paths)


def _ranges(pieces: list[str]) -> str:
    if len(pieces) == 1:
        return pieces[0]
    numbers = sorted(int(each.strip("[]")) for each in pieces)
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    shown = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(shown) > _MOST_RANGES and len({after - before for before, after in pairwise(numbers)}) == 1:
        shown[2:-1] = ["..."]
    return f"[{','.join(shown)}]"


def common_prefix(paths: Sequence[Path]) -> Path:
    depth = 0
    while all(depth < len(path) and path[depth] == paths[0][depth] for path in paths):
        depth += 1
    return paths[0][:depth]


def spelled(path: Path) -> str:
    return "".join(piece if piece.startswith("[") or not at else f".{piece}" for at, piece in enumerate(path))
