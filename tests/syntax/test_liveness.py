"""`later_reads` against random programs that are really run, and at the edges of its contract."""

import ast
import contextlib
import itertools
import random
import textwrap

import pytest

from torchsan.source.files import Source
from torchsan.syntax.code import Code, LazyCodes
from torchsan.syntax.liveness import later_reads, reaching_bindings
from torchsan.syntax.nodes import callee_of

CHOICES = 9


def random_block(rng, depth, *, in_loop, errors):
    def block(in_loop=in_loop):
        return ["    " + line for line in random_block(rng, depth - 1, in_loop=in_loop, errors=errors)]

    lines = []
    for _ in range(rng.randint(1, 2)):
        kinds = ["x = []", "read(x, @)", "write(x, @)"] * 2 + ["[read(x, @) for _ in 'a']", "[x for x in 'a']"]
        if depth:
            kinds += ["if", "while", "for _", "for x"] * 2
        if depth and errors:
            kinds += ["try", "finally", "with"] * 2
        if errors:
            kinds += ["x = fail()", "x += []", "flip() and (x := [])"]
        match kind := rng.choice(kinds):
            case "if":
                lines += ["if flip():", *block(), "else:", *block()]
            case "while" | "for _" | "for x":
                lines += ["while flip():" if kind == "while" else f"{kind} in rounds():", *block(in_loop=True)]
                lines += ["else:", *block()] if rng.random() < 0.3 else []
            case "try":
                lines += ["try:", *block(), "except KeyError:", *block(), "else:", *block()]
            case "finally":
                lines += ["try:", *block(), "finally:", *block()]
            case "with":
                lines += ["with suppress(KeyError):", *block()]
            case _:
                lines.append(kind)
    if rng.random() < 0.25:
        lines += ["if flip():", "    " + rng.choice(["return", "break", "continue"] if in_loop else ["return"])]
    return lines


def random_program(seed, *, errors):
    body = random_block(random.Random(seed), 2, in_loop=False, errors=errors)
    lines = ["def main(x):", *("    " + line for line in [*body, "read(x, @)"])]
    return "".join(line.replace("@", str(number)) + "\n" for number, line in enumerate(lines, 1))


def observed(text):
    """Each pair of a write's line and the line of a later call that got the same list, whatever the coin shows."""
    pairs, flips = set(), iter(())

    def flip():
        return next(flips, False)

    def read(value, line):
        pairs.update((write, line) for write in value)

    def write(value, line):
        read(value, line)
        value.append(line)

    def rounds():
        while flip():
            yield []

    def fail():
        return {False: []}[flip()]

    names = {"suppress": contextlib.suppress} | {each.__name__: each for each in (flip, read, write, rounds, fail)}
    exec(text, names)
    for choices in itertools.product([False, True], repeat=CHOICES):
        flips = iter(choices)
        with contextlib.suppress(KeyError):
            names["main"]([])
    return pairs


def predicted(text):
    writes = [each for each in ast.walk(Code(Source("a.py", text)).tree) if callee_of(each) == "write"]
    return {(write.lineno, read.lineno) for write in writes for read in later_reads("x", write)}


def test_no_read_that_happens_is_left_out():
    for seed in range(300):
        text = random_program(seed, errors=True)
        assert observed(text) <= predicted(text), text


def test_without_errors_each_read_that_is_given_can_happen():
    programs = (random_program(seed, errors=False) for seed in range(400))
    short = [text for text in programs if text.count("flip()") + text.count("rounds()") <= 2]
    assert len(short) > 100
    for text in short:
        assert observed(text) == predicted(text), text


def lines_read(*cells):
    sources = [Source("a.ipynb", text, cell=number) for number, text in enumerate(cells, 1)]
    code = LazyCodes([(each, each.parse()) for each in sources]).of(sources[0])
    [write] = [each for each in ast.walk(code.tree) if callee_of(each) == "write"]
    return [each.lineno for each in later_reads("x", write)]


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("def f(x):\n def g(): x\n write()", [2]),
        ("def f(x):\n def g(x): x\n write()", []),
        ("def f(x):\n def g(y=x): y\n write()", []),
        ("def f(x):\n g = (x for _ in y)\n write()", [2]),
        ("def f(x):\n write()\n [x for x in\n  x]", [4]),
        ("def f():\n global x\n x = write()\nx\ndef g():\n x = 1\n x", [4]),
        ("def f(x):\n x\n def g():\n  nonlocal x\n  x = write()", [2]),
        ("write()\ndef f():\n global x\n x = 1\nx", [5]),
        ("write()\nclass A:\n x = 1\n def f(self): x", [4]),
        ("write()\ndel x\nx", []),
        ("write()\nimport x\nx", []),
        ("write()\nx: int\nx", [3]),
        ("write(x)", []),
        ("f(write(x),\n x)", [2]),
        ("[write(x) for x in y]\nx", []),
        ("write()\nwhile True:\n x = 1\n break\nx", []),
        ("match y:\n case 1: write()\n case 2: x\nx", [4]),
        ("write()\nraise E\nx", []),
    ],
)
def test_scopes_and_bindings(text, lines):
    assert lines_read(text) == lines


def test_cells_run_in_any_order_and_again():
    assert lines_read("x\nwrite()", "\n\nx") == [1, 3]
    assert lines_read("x = 1\nx\nwrite()", "def f(x): x") == []


@pytest.mark.parametrize(
    ("body", "lines"),
    [
        ("use(x)", [1]),
        ("x = 1\nx += 1\nuse(x)", [2]),
        ("if c:\n    x = 1\nuse(x)", [3, 1]),
        ("if c:\n    x = 1\n    return\nuse(x)", [1]),
        ("x = 0\nwhile c:\n    x = use(x)", [2, 4]),
    ],
)
def test_the_bindings_that_reach_a_use(body, lines):
    code = Code(Source("a.py", "def f(x, c):\n" + textwrap.indent(body, "    ")))
    (use,) = (each.args[0] for each in ast.walk(code.tree) if isinstance(each, ast.Call))
    assert [each.lineno for each in reaching_bindings(use)] == lines
