import ast
import runpy
import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest

from torchsan.source.files import read_source
from torchsan.source.sites import locate, node_at
from torchsan.syntax.code import code_of
from torchsan.syntax.running import node_of


def text_at(code, lasti):
    node = node_of(SimpleNamespace(code=code, lasti=lasti))
    return code_of(node).source.text_of(node)


class Spy:
    """Notes the instruction behind each thing that is done to it, as the tracer does."""

    def __init__(self):
        vars(self)["sites"] = []

    def note(self, *_):
        frame = sys._getframe(1)
        self.sites.append((frame.f_code, frame.f_lasti))
        return self

    __getitem__ = __setitem__ = __setattr__ = __iadd__ = __mul__ = __call__ = note


def sites_of(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "my model.py"
    path.write_bytes(text.encode(encoding))
    spy = Spy()
    runpy.run_path(str(path), {"a": spy})
    return read_source(path), spy.sites


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("b = a.note(1) * a[2]", ["a.note(1)", "a[2]", "a.note(1) * a[2]"]),
        ("a[0] += 1", ["a[0] += 1"] * 3),
        ("if 1: a[0][1] = 2", ["a[0]", "a[0][1] = 2"]),
        ("a[0], b = 1, 2", ["a[0], b = 1, 2"]),
        ("a.data = 2; b = 1", ["a.data = 2"]),
        ("for a[0] in [1]: pass", ["a[0]"]),
        ("é = '日本😀'; a('ü')", ["a('ü')"]),
        ("(a\n  .note(1)\n  .note(2))", ["a\n  .note(1)", "a\n  .note(1)\n  .note(2)"]),
        ("if 1:\r\n\tb = [a(i) for i in [1]]\r\n", ["a(i)"]),
        ("b = '\x0c\u2028'\n\x0c\na(1)", ["a(1)"]),
        ("\ufeffa(1)", ["a(1)"]),
    ],
)
def test_the_exact_expression_is_marked(tmp_path, text, marked):
    source, sites = sites_of(tmp_path, text)
    assert [source.text_of(locate(*site)) for site in sites] == marked
    assert [text_at(code, lasti) for code, lasti in sites] == marked


def test_columns_count_characters_in_any_encoding(tmp_path):
    source, [site] = sites_of(tmp_path, "# coding: latin-1\nb = 'éé'; a(1)\n", "latin-1")
    assert (locate(*site).column, source.text_of(locate(*site))) == (11, "a(1)")


def test_the_function_is_named_in_full(tmp_path):
    _, sites = sites_of(tmp_path, "class Net:\n    def forward(self):\n        return a(1)\nNet().forward()\na(2)")
    assert [locate(*site).function for site in sites] == ["Net.forward", None]
    assert isinstance(node_at(*sites[0]).parent, ast.Return)


def test_equal_code_in_two_files_is_told_apart(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        source, [site] = sites_of(tmp_path / name, "a(1)")
        assert locate(*site).path == source.path


def test_a_rewritten_assertion_is_found():
    spy = Spy()
    assert spy.note(1) is spy
    [(code, lasti)] = spy.sites
    assert text_at(code, lasti) == "spy.note(1)"


@pytest.mark.parametrize("filename", ["<string>", "<stdin>", "/no/such/file.py", "", "<eval_with_key>.3"])
def test_code_without_source_still_has_a_place(filename):
    spy = Spy()
    exec(compile("\nb = a(1)", filename, "exec"), {"a": spy})
    place = locate(*spy.sites[0])
    assert (place.line, place.column, place.end_column) == (2, 5, 9)
    assert node_at(*spy.sites[0]) is None


def test_a_file_that_was_cut_short_since_does_not_raise(tmp_path):
    source, [site] = sites_of(tmp_path, "\n\n\na(1)")
    (tmp_path / source.path).write_text("def (")
    assert locate(*site).line == 4


def test_locating_neither_warns_nor_makes_the_program_warn_again(tmp_path):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("default")
        _, sites = sites_of(tmp_path, "a('\\d'); a(2)")
        seen.clear()
        for site in sites:
            warnings.warn("once", stacklevel=1)
            locate(*site)
    assert [str(warning.message) for warning in seen] == ["once"]


def test_the_text_after_dash_c_is_source():
    program = (
        "import sys, types; from torchsan.syntax import help, running\n"
        "def f(): c = sys._getframe(1); at = types.SimpleNamespace(code=c.f_code, lasti=c.f_lasti); "
        "print(help.quote(running.node_of(at)))\n"
        "x = [f(  )]"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "f(  )\n"


def test_an_ipython_cell_is_named_by_its_execution_count(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    program = """
from IPython import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell('''
import sys
from torchsan.findings.finding import Finding
from torchsan.findings.formats import render_text
from torchsan.source.ownership import is_user_code
from torchsan.source.sites import locate
def f():
    c = sys._getframe(1)
    assert is_user_code(c.f_code.co_filename)
    print(render_text(Finding("lost-write", "m", locate(c.f_code, c.f_lasti))))
''', store_history=True)
shell.run_cell("x = 1\\ny = f()", store_history=True)
"""
    shown = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert shown.splitlines()[1:] == [" --> Cell In[2]:2:5", "  |", "2 | y = f()", "  |     ^^^"]
