"""The kernel runner by itself. No cell imports torch."""

import os
import signal

import pytest

from torchsan.run.kernel import Kernel, Outcome
from torchsan.source.files import Source

HERE = """
import sys
from torchsan.source.lines import lines_at
from torchsan.source.sites import locate
def here():
    at = locate(sys._getframe(1).f_code, sys._getframe(1).f_lasti)
    marked = lines_at(at)[at.line - 1][at.column - 1 : at.end_column - 1]
    print("at", at.path.rpartition("/")[2], at.cell, at.line, marked)
"""


def run(folder, *texts, **options):
    notebook = str(folder.path / "n.ipynb")
    cells = [Source(notebook, text, cell=number) for number, text in enumerate(texts, 1)]
    with open(folder.path / "out", "w") as out, open(folder.path / "err", "w") as err:
        environment = os.environ | {"IPYTHONDIR": str(folder.path / "ipython"), "GIVEN": "given"}
        with Kernel(notebook, env=environment, stdout=out, stderr=err) as kernel:
            outcome = kernel.run(cells, **options)
    assert kernel.process.poll() is not None
    return outcome, (folder.path / "out").read_text(), (folder.path / "err").read_text()


def test_a_location_names_the_cell_and_its_own_line_whatever_ipython_makes_of_the_text(folder):
    cells = {
        "here()": 1,
        "\n\nx = here()": 3,
        "    y = 1\n    here()": 2,
        "!echo a \\\n  b\n\nhere()": 4,
        "%%time\n\nx = 1\nhere()": 4,
        "x = 1\n%time here()\nif 0: here()": 2,
        "%%timeit -n1 -r1\nhere()": 2,
        "%%capture kept\n%pwd\nhere()": None,
        "kept.show()": (9, 3),
        "import asyncio\r\nawait asyncio.sleep(0)\r\n'é', here();": 3,
        "%load_ext torchsan": None,
        "%%time\n\nhere()": 3,
    }
    outcome, out, err = run(folder, HERE, *cells, "here()")
    places = [at if isinstance(at, tuple) else (cell, at) for cell, at in enumerate([*cells.values(), 1], 2) if at]
    assert (outcome, err) == (Outcome(), "")
    assert [line for line in out.splitlines() if line.startswith("at ")] == [
        f"at n.ipynb {cell} {line} here()" for cell, line in places
    ]


def test_the_caller_sets_the_kernel_up_and_a_failing_cell_is_the_last(folder):
    startup = "from torchsan.run.kernel_setup import on_error; on_error.append(lambda e: e.add_note('seen'))"
    cells = ["import os; os.environ['GIVEN'], os.getcwd(), 'on_error' in dir()", "\n{}[1]", "print('never')"]
    outcome, out, err = run(folder, *cells, startup=startup)
    assert (outcome.status, outcome.error, outcome.cell) == (1, "KeyError: 1", 2)
    assert out.split() == f"('given', '{folder.path}', False)".split()
    assert "n.ipynb, line 2" in err
    assert "seen" in outcome.traceback


@pytest.mark.parametrize(
    ("cell", "outcome"),
    [
        ("import sys; sys.exit(3)", Outcome(3, cell=1)),
        ("import os; os.kill(os.getpid(), 9)", Outcome(-signal.SIGKILL, "the kernel died", cell=1)),
    ],
)
def test_a_cell_that_ends_the_kernel(folder, cell, outcome):
    assert run(folder, cell, "print('never')") == (outcome, "", "")
