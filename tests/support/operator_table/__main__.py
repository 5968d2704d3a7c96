"""Writes the tables of src/torchsan/operators anew, from what holds on all the given installations of PyTorch.

    PYTHONPATH=tests python -m support.operator_table PYTHON [PYTHON...]

Name a Python with the oldest supported release, one with the pinned one and one with the newest.
Each needs expecttest and NumPy.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import torch
from support.operator_table import text
from support.operator_table.observations import Observations

TESTS = Path(__file__).parents[2]


def measure(path):
    from support.operator_table import measure_layers, measure_operators

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    measured = {"operators": measure_operators.measure(), "layers": measure_layers.measure()}
    path.write_text(json.dumps({"release": torch.__version__.partition("+")[0], **measured}, default=list))


def measure_with(python):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "observations.json")
        command = [python, "-m", "support.operator_table", "--measure", path]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(TESTS)})
        return json.loads(path.read_text())


def merge(tables):
    merged = defaultdict(Observations)
    for table in tables:
        for name, seen in table.items():
            merged[name].merge(seen)
    return dict(merged)


def write(measured, folder):
    releases = [each["release"] for each in measured]
    operators = text.operator_rows(merge(each["operators"] for each in measured))
    layers = {name: text.layer_facts(name, seen) for name, seen in merge(each["layers"] for each in measured).items()}
    (folder / "operators.txt").write_text(text.table(operators, releases))
    (folder / "layers.txt").write_text(text.table(layers, releases))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pythons", nargs="*", default=[sys.executable], metavar="PYTHON")
    parser.add_argument("--into", type=Path, default=TESTS.parent / "src/torchsan/operators", metavar="FOLDER")
    parser.add_argument("--measure", type=Path, metavar="FILE", help="only write this Python's observations, as JSON")
    options = parser.parse_args()
    if options.measure:
        measure(options.measure)
    else:
        write([measure_with(python) for python in options.pythons], options.into)
