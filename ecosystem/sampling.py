"""Chooses a repeatable sample of a test suite."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable


def sample(tests: Iterable[str], size: int, seed: int) -> set[str]:
    """Of these pytest node ids, one from each file, and then more from each by the square root of its size.

    So one file with thousands of parameters does not crowd out the rest. A larger sample contains each smaller one.
    """
    files = defaultdict(list)
    for test in sorted(tests):
        files[test.partition("::")[0]].append(test)
    turns = []
    for file, members in files.items():
        generator = random.Random(f"{seed} {file}")
        generator.shuffle(members)
        turns += [(index / math.sqrt(len(members)), generator.random(), test) for index, test in enumerate(members)]
    return {test for _, _, test in sorted(turns)[:size]}
