"""What a line is run for follows from the program's structure and imports, and never from its own words."""

import ast

import pytest

from torchsan.source.files import Source
from torchsan.syntax.code import Code
from torchsan.syntax.nodes import callee_of
from torchsan.syntax.purposes import Purpose, purpose_of

EVENTS = "a, b = torch.cuda.Event(), torch.cuda.Event()\n"


def call_of(name, text):
    code = Code(Source("program.py", f"import time, timeit, torch, pytest\n{text}"))
    return next(each for each in ast.walk(code.tree) if callee_of(each) == name)


@pytest.mark.parametrize(
    ("text", "purpose"),
    [
        ("t = time.time()\nx.mul(2)\ntorch.cuda.synchronize()\nprint(time.time() - t)", Purpose.TIME),
        ("x.mul(2)\nt = time.time()\ny = x.mul(2)\nprint(time.time() - t)", Purpose.TIME),
        (EVENTS + "a.record()\nx.mul(2)\nb.record()", Purpose.TIME),
        ("timeit.timeit(lambda: x.mul(2))", Purpose.TIME),
        ("with pytest.raises(TypeError):\n  x.mul(2)", Purpose.ERROR),
        ("try:\n  x.mul(2)\nexcept TypeError:\n  pass", Purpose.ERROR),
        ("x.mul(2)\nt = time.time()\ntrain(x)", Purpose.UNCLEAR),
        ("with torch.profiler.profile():\n  x.mul(2)", Purpose.UNCLEAR),
        ("while time.time() < end:\n  x.mul(2)\n  count += 1", Purpose.TIME),
        ("while time.time() < end:\n  x.mul(2)\n  train(x)", Purpose.UNCLEAR),
        ("while time.time() < end:\n  x.mul(2)\n  x.sum().backward()", Purpose.VALUES),
        ("t = time.time()\nfor x in xs:\n  x.mul(2)\n  f(x)\nprint(time.time() - t)", Purpose.UNCLEAR),
        ("for x in xs:\n  x.mul(2)\n  f(x)", Purpose.VALUES),
        ("try:\n  x.mul(2)\nexcept TypeError:\n  x[:] = y", Purpose.VALUES),
        ("try:\n  x.mul(2)\nexcept TypeError:\n  x = y", Purpose.UNCLEAR),
        ("def run():\n  x.mul(2)\nmeasure(run)", Purpose.UNCLEAR),
        ("def run():\n  x.mul(2)\nrun()", Purpose.VALUES),
        ("def hook(x):\n  x.mul(2)\nw.register_hook(hook)", Purpose.VALUES),
        ("a.record()\nx.mul(2)\nb.record()", Purpose.VALUES),
        ("t = clock.time()\nx.mul(2)\nu = clock.time()", Purpose.VALUES),
        ("t = time.time()\nx.mul(2)\ntrain(x)\nprint(time.time() - t)", Purpose.VALUES),
        ("with torch.profiler.record_function('a'):\n  x.mul(2)", Purpose.VALUES),
        ("def bench_warmup(x):\n  x.mul(2)  # warm-up, on purpose\n  bench_warmup()", Purpose.VALUES),
        ("with timer(), raises(), suppress():\n  x.mul(2)", Purpose.VALUES),
    ],
)
def test_the_purpose_of_a_line(text, purpose):
    assert purpose_of(call_of("mul", text)) is purpose
