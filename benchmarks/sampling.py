"""What `torchsan run --sample` adds to a long run of the tiny MLP and of each loop of small operations.

python benchmarks/sampling.py [--share 0.02] [--seconds 15] [NAME ...]

Each workload repeats for a fixed time in a process of its own, and a ratio is that of the CPU times for one repeat.
Plain PyTorch is measured before and after. The start is watched in full, so a longer run is nearer to the second ratio.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from harness import machine, table
from loops import LOOPS

START_SECONDS = 3
"""The start has ended by then."""
PLAIN_SECONDS = 2
NAMES = ["tiny_mlp", *(loop.__name__ for loop in LOOPS)]


def workload(name):
    if name != "tiny_mlp":
        return next(loop for loop in LOOPS if loop.__name__ == name)
    from overhead import tiny_mlp, training_step

    return training_step(*tiny_mlp()[:2])


def repeat(name, seconds, start_seconds):
    """Print the seconds for one repeat: over the whole run, and after its start."""
    work = workload(name)
    began, repeats, marks = time.process_time(), 0, []
    for end in start_seconds, seconds:
        while (now := time.process_time() - began) < end:
            work()
            repeats += 1
        marks.append((now, repeats))
    (first_time, first_repeats), (whole_time, repeats) = marks
    print(json.dumps([whole_time / repeats, (whole_time - first_time) / (repeats - first_repeats)]))


def measure(name, seconds, start_seconds, *launcher):
    command = [sys.executable, *launcher, __file__, "--repeat", str(start_seconds), "--seconds", str(seconds), name]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not done.stdout:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def row(name, share, seconds):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "report.json")
        launcher = "-m", "torchsan", "run", f"--sample={share}", "--format=json", f"--output={output}"
        before = measure(name, PLAIN_SECONDS, PLAIN_SECONDS / 10)[1]
        whole, later = measure(name, seconds, START_SECONDS, *launcher)
        plain = (before + measure(name, PLAIN_SECONDS, PLAIN_SECONDS / 10)[1]) / 2
        sample = json.loads(output.read_text())["sample"]
    watched = sample["watched_seconds"] / sample["seconds"]
    return [name, f"{whole / plain:.2f}", f"{later / plain:.2f}", f"{watched:.1%}", sample["windows"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--share", type=float, default=0.02)
    parser.add_argument("--seconds", type=float, default=15, help="the length of each sampled run")
    parser.add_argument("--repeat", type=float, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"unknown workload {min(unknown)!r}")
    torch.set_num_threads(1)
    if options.repeat is not None:
        return repeat(options.names[0], options.seconds, options.repeat)
    if options.seconds < 2 * START_SECONDS:
        parser.error(f"--seconds must be at least {2 * START_SECONDS}")
    rows = [row(name, options.share, options.seconds) for name in options.names or NAMES]
    header = [
        f"--sample {options.share}",
        f"all {options.seconds:g} s",
        f"after {START_SECONDS} s",
        "watched",
        "windows",
    ]
    print(machine(), table(header, rows), sep="\n\n")
    return None


if __name__ == "__main__":
    main()
