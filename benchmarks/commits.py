"""Whether the working tree has made training steps slower: their times as ratios to those of an earlier commit.

python benchmarks/commits.py COMMIT [--rounds 101]

The control is that commit against itself, under `watch`. It shows how far two processes differ by themselves.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from harness import table
from overhead import FIRST_STEPS, START
from workers import AFTER, BLOCKS, MODELS, race_workers, workers_machine

ROOT = Path(__file__).resolve().parent.parent
WAYS = (*BLOCKS, AFTER)


def compare(model, then, now, rounds):
    """The ratios of one model. `then` and `now` are the environment variables that choose a tree."""

    def ratio(way, tree, rounds):
        return race_workers(model, {"then": (way, then), "other": (way, tree)}, rounds).ratio("other", "then")

    settled = [ratio(way, now, rounds) for way in WAYS]
    return [ratio("watch", then, rounds), *settled, ratio(START, now, max(rounds // FIRST_STEPS, 1))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rounds", type=int, default=101)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", options.commit, "src"], cwd=ROOT, stdout=subprocess.PIPE)
        if archive.returncode:
            parser.error(f"git cannot give src/ of {options.commit!r}")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        then, now = ({"PYTHONPATH": str(Path(root, "src"))} for root in (folder, ROOT))
        rows = [[name, *compare(model, then, now, options.rounds)] for name, model in MODELS.items()]
    print(workers_machine(), table([f"ratio to {options.commit}", "control", *WAYS, START], rows), sep="\n\n")


if __name__ == "__main__":
    main()
