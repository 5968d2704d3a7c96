"""A rewrite's help line, pasted in, gives the program that its changes give."""

import ast
import re
import sys
from types import SimpleNamespace

import pytest
import torch

from torchsan.source.edits import apply_edits
from torchsan.source.files import Source
from torchsan.source.sites import locate
from torchsan.syntax import rewrites
from torchsan.syntax.code import Code, code_of
from torchsan.syntax.help import help_line, new_tensor_help
from torchsan.syntax.nodes import statement_of
from torchsan.syntax.running import node_of


def out_of_place(code, node):
    return rewrites.out_of_place(code, node)


def to_a_copy(code, node):
    return next((each.changes for each in rewrites.writes_to_a_copy(code, node)), [])


def cloned(code, node):
    return code.append(node, ".clone()")


def followed(code, node):
    return code.after(node, "if h is not None:", "    h = h.detach()")


def parsed(text):
    """The file, and its node that stands between `«` and `»`."""
    code = Code(Source("a.py", re.sub("[«»]", "", text)))
    span = text.index("«"), text.index("»") - 1
    nodes = (each for each in ast.walk(code.tree) if isinstance(each, ast.expr | ast.stmt))
    return code, [each for each in nodes if code.source.span(each) == span][-1]


def pasted(code, node, line):
    """The text after doing what the line says, as a reader would."""
    lines = list(code.source.lines)
    for part in line.partition(": ")[2].split(", and "):
        if match := re.fullmatch(r"replace `(.*)` with `(.*)` on line (\d+)", part):
            at = int(match[3]) - 1
            assert lines[at].count(match[1]) == 1
            lines[at] = lines[at].replace(match[1], match[2])
        elif match := re.fullmatch(r"add `(.*)` (before|after) line (\d+)", part):
            at = int(match[3]) - 1
            new = re.match(r"\s*", lines[at])[0] + match[1]
            lines[at] = f"{new}\n{lines[at]}" if match[2] == "before" else f"{lines[at]}\n{new}"
        else:
            statement = statement_of(node)
            first, last = statement.lineno - 1, statement.end_lineno
            lines[first:last] = [lines[first][: statement.col_offset] + part[1:-1]] + [""] * (last - first - 1)
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("rewrite", "text", "expected"),
    [
        (out_of_place, "«x *= a + b»\nf(x)", "`x = x * (a + b)`"),
        (out_of_place, "«x.mul_(a)».add_(b)\nf(x)", "`x = x.mul(a).add(b)`"),
        (out_of_place, "def f(x):\n  return «x.mul_(\n    a)»", "`return x.mul(a)`"),
        (out_of_place, "import torch as th\n«th.add(a, b, out=x)»\nf(x)", "`x = th.add(a, b)`"),
        (out_of_place, "y = «F.relu(x, inplace=True)»", "`y = F.relu(x, inplace=False)`"),
        (out_of_place, "y = «nn.ReLU(True)(x)»", "`y = nn.ReLU(False)(x)`"),
        (out_of_place, "if «x.relu_()».any():\n  f()", "replace `x.relu_` with `x.relu` on line 1"),
        (out_of_place, "t = torch.zeros(1, requires_grad=True)\nfor x in xs:\n  «t += x»", "`t = t + x`"),
        (out_of_place, "for _ in epochs:\n  for x, y in data:\n    «x /= 2»\n    f(x, len(data))", "`x = x / 2`"),
        (out_of_place, "def f(x):\n  x = g(x)\n  «x += 1»\n  h(x)", "`x = x + 1`"),
        (out_of_place, "a, b = c, g(c)\n«b += 1»\nf(b, c)", "`b = b + 1`"),
        (out_of_place, "y = «F.dropout(x, p, on, flag)»", "`y = F.dropout(x, p, on, False)`"),
        (to_a_copy, "def f(x):\n  «x[0] = 1»\n  return x", "add `x = x.clone()` before line 2"),
        (to_a_copy, "for k in ks: «x[k] = 1»\nf(x)", "`x = x.clone(); x[k] = 1`"),
        (to_a_copy, "«out['a'][0] = 1»", "add `out['a'] = out['a'].clone()` before line 1"),
        (out_of_place, "xs = list(x.chunk(2))\n«xs[0] *= 2»\nf(xs)", "`xs[0] = xs[0] * 2`"),
        (out_of_place, "class A:\n  def f(self):\n    «self.data *= 2»", "`self.data = self.data * 2`"),
        (rewrites.under_no_grad, "import torch as th\n«w -= g»", "`with th.no_grad(): w -= g`"),
        (
            rewrites.under_no_grad,
            "import os\ndef f():\n  «w.zero_()»",
            "`with torch.no_grad(): w.zero_()`, and add `import torch` before line 1",
        ),
        (cloned, "for _ in f(«x», x):\n  pass", "replace `f(x, x)` with `f(x.clone(), x)` on line 1"),
        (followed, "def f():\n    «g(h)»  # why\n    k()", "add `if h is not None: h = h.detach()` after line 2"),
        (lambda code, node: code.remove(node), "def f():\n  «a = 1»", "`pass`"),
    ],
)
def test_the_help_line_says_what_the_changes_do(rewrite, text, expected):
    code, node = parsed(text)
    changes = rewrite(code, node)
    line = help_line("do this", changes, code, node)
    assert line == f"do this: {expected}"
    edited = apply_edits(code.source, [each.edit for each in changes])
    assert ast.dump(ast.parse(pasted(code, node, line))) == ast.dump(ast.parse(edited))


@pytest.mark.parametrize(
    "text",
    [
        "def step(w):\n  «w -= 1»",
        "for w in weights:\n  «w.mul_(2)»",
        "x = 1\ndef f():\n  «x.add_(1)»\n  return x",
        "w = torch.ones(1)\nkept = [w]\n«w += 1»",
        "«x.fill_(1)»\nf(x)",
        "«x += 1»\nx = 2\nf(x)",
        "«x.mul_(2)».view(-1).zero_()\nf(x)",
        "«x.mul_(2)»[0] = 1\nf(x)",
        "«x[0] += 1»\nf(x)",
        "xs = x.chunk(2)\n«xs[0].mul_(2)»\nf(xs)",
        "«x.add_(1)».normal_()\nf(x)",
        "from torch.nn import init\n«init.eye_(x)»\nf(x)",
    ],
)
def test_no_new_tensor_is_made_where_the_write_would_be_lost(text):
    code, node = parsed(text)
    assert help_line("do this", out_of_place(code, node), code, node) == "do this"


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("def f(x):\n  «x += 1»\n  print(x)", "the caller"),
        ("def f(x):\n  «x += 1»\n  return x * 2\nf(state)", "the caller"),
        ("def f(xs):\n  for x in xs:\n    «x += 1»\n    print(x)", "the caller"),
        ("def f(x):\n  x = x[0]\n  «x += 1»\n  print(x)", "the caller"),
        ("for i, x in enumerate(rows):\n  «x += 1»\n  f(x)\nf(rows)", "`rows`"),
        ("x = cache[0]\n«x[1] = 1»\nf(x, cache)", "`cache`"),
        ("def f(self):\n  x = self.state\n  «x.add_(1)»\n  return x", "`self.state`"),
        ("def f(cache):\n  x = cache.get(0)\n  «x += 1»\n  return x, cache", "`cache`"),
        ("x = g()\nleft = x[:, :2]\n«x *= 2»\nf(x, left)", "`left`"),
        ("x = g()\nkept.append(x)\n«x[0] = 2»\nf(x)", "`kept`"),
        ("h = g()\nflat = h.view(-1)\nx, y = h.chunk(2)\n«x *= 2»\nf(x, flat)", "`flat`"),
    ],
)
def test_the_help_names_who_else_may_wait_for_the_write(text, other):
    line = new_tensor_help(parsed(text)[1])
    assert line == f"write to a `.clone()` of `x`, unless {other} is meant to see the change"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("for w in ws: «w -= 1»  # step", "for w in ws:\n    with torch.no_grad():\n        w -= 1  # step"),
        ("«w -= 1»; loss = f(w)", "with torch.no_grad():\n    w -= 1\nloss = f(w)"),
        ("loss = f(w); «w -= 1»", "loss = f(w); w -= 1"),
    ],
)
def test_only_the_statement_itself_goes_under_no_grad(text, expected):
    code, node = parsed(f"import torch\n{text}")
    changes = rewrites.under_no_grad(code, node)
    assert apply_edits(code.source, [each.edit for each in changes]) == f"import torch\n{expected}"
    assert help_line("do this", changes, code, node) == "do this"


def test_a_statement_joins_the_block_above_but_its_help_stands_alone():
    code, node = parsed("import torch\nwith torch.no_grad():\n    a += 1\n«b += 1»")
    assert help_line("so", rewrites.under_no_grad(code, node), code, node) == "so: `with torch.no_grad(): b += 1`"


@pytest.mark.parametrize(("path", "cell", "where"), [("b.py", None, "b.py"), ("a.ipynb", 3, "cell 3")])
def test_a_change_elsewhere_names_its_place(path, cell, where):
    _, marked = parsed("«x += 1»")
    code = Code(Source(path, "y = f(x)", cell=cell))
    line = help_line("copy", cloned(code, code.tree.body[0].value), code, marked)
    assert line == f"copy: replace `f(x)` with `f(x).clone()` on line 1 of {where}"


def test_an_instruction_and_its_location_lead_to_the_same_source():
    def here():
        frame = sys._getframe(1)
        return SimpleNamespace(code=frame.f_code, lasti=frame.f_lasti)

    site = here()
    location = locate(site.code, site.lasti)
    assert [code_of(node).quote(statement_of(node)) for node in map(node_of, (site, location))] == ["site = here()"] * 2
    missing = eval(compile("here()", "/no/such/file.py", "eval"), {"here": here})
    assert node_of(missing) is node_of(locate(missing.code, missing.lasti)) is None


@pytest.mark.parametrize("name", ["empty", *(name for name in dir(torch) if name.endswith("Tensor"))])
def test_a_factory_keeps_the_dtype_of_the_constructor(name):
    code, call = parsed(f"import torch as th\nx = «th.{name}(2, 3)»")
    variables = {}
    exec(apply_edits(code.source, [each.edit for each in rewrites.with_factory(code, call, "ones")]), variables)
    torch.testing.assert_close(variables["x"], getattr(torch, name)(2, 3).fill_(1))
