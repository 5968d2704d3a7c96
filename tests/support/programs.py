"""Runs the tiny programs of tests/kinds, plainly and under watch.

A program in `KIND/bad` marks each line that must get a finding with `# blamed`, or `# blamed: OTHER-KIND`. A program
in `good` is correct, and must get none. Where `NAME.txt` lies beside `NAME.py`, it holds the whole report. To write
those anew, or to fill one that was made empty: `python tests/support/programs.py`.
"""

import contextlib
import io
import re
import runpy
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch

import torchsan
from torchsan.findings.report import Report
from torchsan.source.paths import shown

HOME = Path(__file__).resolve().parents[1] / "kinds"
MARK = re.compile(r"# blamed(?:: ([a-z-]+))?")
_DEVICE = "torch.ones(0).device"
_FOR_ANY_DEVICE = (
    (r"\.numpy\(\)", ".cpu().numpy()"),
    (r"torch\.from_numpy\([^()]*\)", rf"\g<0>.to({_DEVICE})"),
    (r"np\.empty\(", "np.zeros("),  # it may be copied before it is filled
    (r"torch\.FloatTensor\(", "torch.Tensor("),
    (r'device="cpu"', f"device={_DEVICE}"),
    (r"(skip_init\([^()]*)\)", rf"\1, device={_DEVICE})"),
    (r"(optim\.SGD\(.*lr=[\d.]+)", r"\1, foreach=True"),
)


@dataclass
class Outcome:
    output: str
    error: tuple[type, str] | None
    values: dict[str, object]
    report: Report | None
    text: str


def blamed(path):
    """The kind and line of each finding that the program's marks ask for."""
    kind = path.parents[1].name.replace("_", "-")
    lines = enumerate(path.read_text().splitlines(), 1)
    return sorted((mark[1] or kind, number) for number, line in lines for mark in MARK.finditer(line))


def found(report):
    return sorted((each.kind, each.location.line) for each in report.findings)


@contextlib.contextmanager
def default_device(device):
    """Unlike `torch.set_default_device`, this installs no function mode, which a program on a GPU would not have."""
    if device == "cpu":
        yield
        return
    torch.set_default_tensor_type(f"torch.{device}.FloatTensor")
    try:
        yield
    finally:
        torch.set_default_tensor_type("torch.FloatTensor")


def for_any_device(path, folder):
    """A copy of a program that is written for the CPU, changed as its author would to run it on the default device."""
    source = path.read_text()
    for old, new in _FOR_ANY_DEVICE:
        source = re.sub(old, new, source)
    copy = folder / path.parent.name / path.name
    copy.parent.mkdir()
    copy.write_text(source)
    return copy


def run(path, *, watched, device="cpu"):
    torch.manual_seed(0)
    output, error, names, report = io.StringIO(), None, {}, None
    with contextlib.chdir(path.parent), contextlib.redirect_stdout(output), warnings.catch_warnings(action="ignore"):
        try:
            with default_device(device), torchsan.watch() if watched else contextlib.nullcontext() as report:
                names = runpy.run_path(str(path), run_name="__main__")
        except Exception as raised:
            error = type(raised), str(raised)
        text = f"{report}\n".replace(shown(str(path)), path.name)
    # What was never written differs from run to run.
    has_garbage = re.search(r"empty|Tensor\(|\.new\(|resize_|skip_init", path.read_text())
    values = {"random state": torch.get_rng_state().tolist()} | ({} if has_garbage else _tensors(names))
    return Outcome(output.getvalue(), error, values, report, text)


def _tensors(names):
    tensors = {name: each for name, each in names.items() if isinstance(each, torch.Tensor)}
    for name, each in names.items():
        if isinstance(each, torch.nn.Module):
            tensors |= each.state_dict(prefix=f"{name}.")
    plain = {name: each for name, each in tensors.items() if isinstance(each, torch.Tensor) and not each.is_meta}
    return {name: repr(each.to_dense().tolist()) for name, each in plain.items() if not each.is_quantized}


if __name__ == "__main__":
    for expected in HOME.glob("*/bad/*.txt"):
        expected.write_text(run(expected.with_suffix(".py"), watched=True).text)
