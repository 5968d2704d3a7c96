"""`pytest --torchsan`, in a pytest of its own. Importing torch is slow, so one suite holds most of the cases."""

import os
import subprocess
import sys
import textwrap
from xml.etree import ElementTree

import pytest

TESTS = os.path.dirname(os.path.dirname(__file__))
MODEL = """\
import torch

def lose():
    table = torch.zeros(5, 6)
    table[[2, 4]].fill_(1)

def overwrite():
    y = torch.ones(2, requires_grad=True).exp()
    y += 1
    y.sum().backward()

def select():
    return torch.index_select(torch.ones(3), 0, [0, 1])

def drop():
    x = torch.ones(3)
    x.clamp(0, 1)
    return x.sum()
"""

SETTINGS = """\
[tool.pytest.ini_options]
filterwarnings = ["error"]
[tool.torchsan]
ignore = ["unused-result"]
"""

# Each test's name begins with the outcome that it must have.
SUITE = """\
import contextlib, copy, subprocess, sys, threading, unittest, warnings
import pytest, torch
from model import drop, lose, overwrite, select

def test_passed_clean():
    torch.ones(2, requires_grad=True).exp().sum().backward()

def test_failure_silent():
    lose()

def test_failure_at_the_same_line_again():
    lose()

class Warns(unittest.TestCase):
    def test_passed_leaving_a_dictionary_in_torch_ops(self):
        with self.assertWarns(UserWarning):
            warnings.warn("old")

def test_passed_starting_a_python():
    subprocess.run([sys.executable, "-c", ""], check=True)

def test_passed_after_a_failure():
    pass

def test_failure_loud():
    overwrite()

def test_failure_before_any_hook():
    select()

def test_failure_with_its_own_reason():
    lose()
    assert 1 + 1 == 3

def test_failure_of_pytorch_alone():
    torch.ones(2) + torch.ones(3)

def test_failure_swallowed():
    with contextlib.suppress(RuntimeError):
        overwrite()

def test_failure_in_a_thread():
    thread = threading.Thread(target=lose)
    thread.start(), thread.join()

def test_failure_known_only_at_the_end():
    table = torch.zeros(5, 6)
    rows = table[[2, 4]]
    rows.fill_(1)
    KEPT.append(locals())
KEPT = []

def test_failure_though_skipped():
    lose()
    pytest.skip()

@pytest.fixture
def bad_setup():
    lose()

@pytest.fixture
def bad_teardown():
    yield
    lose()

@pytest.fixture
def raising():
    overwrite()

def test_failure_by_setup(bad_setup): pass
def test_error_by_teardown(bad_teardown): pass
def test_error_by_raising_fixture(raising): pass

@pytest.fixture(scope="module")
def graph():
    return torch.ones(2, requires_grad=True).exp()

def test_passed_making_a_graph(graph): pass

def test_failure_with_an_earlier_graph(graph):
    graph += 1
    graph.sum().backward()

class Doubling(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        return 2 * result if func is torch.ones else result

@pytest.fixture(scope="class")
def modes():
    with Doubling(), torch.autograd.graph.save_on_cpu():
        yield

class TestModes:
    def test_passed_under_a_fixtures_modes(self, modes):
        assert torch.ones(1) == 2

    def test_passed_under_them_still(self, modes):
        assert torch.ones(1) == 2

def test_failure_in_a_subtest(subtests):
    with subtests.test():
        lose()

def test_passed_after_a_fixtures_modes():
    assert torch.ones(1) == 1
    with pytest.raises(RuntimeError, match="inplace"):
        overwrite()

def test_passed_raises():
    with pytest.raises(RuntimeError, match=r"(?s)^(?!.*torchsan).*inplace operation"):
        overwrite()
    pytest.raises(RuntimeError, overwrite)

@pytest.mark.parametrize("expectation", [pytest.raises(ValueError)], ids=[""])
def test_passed_raises_as_parameter_and_wrapped(expectation):
    with expectation:
        try:
            copy.deepcopy(torch.ones(1, requires_grad=True) * 2)
        except RuntimeError as error:
            raise ValueError from error

def test_failure_silent_inside_raises():
    with pytest.raises(RuntimeError):
        lose()
        overwrite()

def test_failure_once_expected_once_swallowed():
    pytest.raises(RuntimeError, overwrite)
    with contextlib.suppress(RuntimeError):
        overwrite()

class TestUnit(unittest.TestCase):
    def test_passed_assert_raises(self):
        with self.assertRaises(RuntimeError):
            overwrite()

    def test_failure_unittest_silent(self):
        lose()

    def test_failure_unittest_loud(self):
        select()

@pytest.mark.xfail(strict=True)
def test_skipped_as_xfail():
    lose()

def test_passed_by_settings():
    drop()

def test_passed_by_comment():
    table = torch.zeros(5, 6)
    table[[2, 4]].fill_(1)  # torchsan: ignore[lost-write]

@pytest.mark.torchsan(watch=False)
def test_passed_unwatched():
    assert not torch.overrides.has_torch_function_unary(torch.ones(1))
    lose()

@pytest.mark.torchsan(ignore="lost-write")
class TestMarked:
    def test_passed_ignored(self):
        lose()

    @pytest.mark.torchsan(expect=["index-type", "unused-result"])
    def test_passed_expected_besides(self):
        lose(), drop()
        with pytest.raises(TypeError):
            select()

@pytest.mark.torchsan(expect="lost-write")
def test_passed_expected_of_a_fixture(bad_setup): pass

@pytest.mark.torchsan(expect="lost-write")
def test_failure_expected_in_vain(): pass

@pytest.mark.torchsan(expect="unused-result")
def test_failure_besides_the_expected():
    drop(), lose()

@pytest.mark.torchsan(expect="saved-overwritten")
def test_failure_expected_but_raised():
    overwrite()

@pytest.mark.torchsan(expect="lost_wrtie")
def test_error_mistyped_kind(): pass

@pytest.mark.torchsan(expects="lost-write")
def test_error_mistyped_argument(): pass

@pytest.mark.torchsan(False)
def test_error_positional(): pass
"""


class Run:
    def __init__(self, folder, files, *words, **variables):
        for name, text in files.items():
            (folder / name).write_text(textwrap.dedent(text))
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        command = [sys.executable, "-m", "pytest", "--strict-markers", "--junitxml=results.xml", *words]
        done = subprocess.run(
            command, cwd=folder, env=environment | variables, capture_output=True, text=True, timeout=240
        )
        self.status, self.output = done.returncode, done.stdout + done.stderr
        self.outcomes, self.texts = {}, {}
        if (folder / "results.xml").exists():
            for case in ElementTree.parse(folder / "results.xml").iter("testcase"):
                name = case.get("name").removeprefix("test_").removesuffix("[]")
                self.outcomes[name] = case[0].tag if len(case) else "passed"
                self.texts[name] = "".join(case.itertext())


@pytest.fixture(scope="module", params=[(), ("-n", "2")], ids=["alone", "xdist"])
def suite(request, tmp_path_factory):
    files = {"model.py": MODEL, "pyproject.toml": SETTINGS, "test_suite.py": SUITE}
    return Run(tmp_path_factory.mktemp("suite"), files, "--torchsan", *request.param)


def test_each_test_has_the_outcome_that_it_caused(suite):
    assert len(suite.outcomes) == SUITE.count("def test_"), suite.output
    assert suite.outcomes == {name: name.partition("_")[0] for name in suite.outcomes}, suite.output
    assert suite.status == 1
    assert "a fault in torchsan" not in suite.output


def test_a_failure_shows_the_report_once_beside_the_tests_own_error(suite):
    lost, overwritten, index = "--> model.py:5:5", "--> model.py:9:5", "--> model.py:13:12"
    for name, parts in {
        "failure_silent": [lost, "warning[lost-write]"],
        "failure_by_setup": [lost],
        "error_by_teardown": [lost],
        "failure_unittest_silent": [lost],
        "failure_with_its_own_reason": [lost, "E       assert (1 + 1) == 3"],
        "failure_loud": [overwritten, "RuntimeError: one of the variables needed"],
        "error_by_raising_fixture": [overwritten],
        "failure_before_any_hook": [index, "TypeError: index_select()"],
        "failure_unittest_loud": [index, "TypeError: index_select()"],
        "failure_with_an_earlier_graph": ["exp saved its result here"],
        "failure_expected_in_vain": ["found no lost-write"],
        "error_mistyped_kind": ["unknown kind 'lost_wrtie'; did you mean 'lost-write'?"],
        "error_mistyped_argument": ["did you mean 'expect'?"],
        "error_positional": ["watch=False"],
    }.items():
        assert [suite.texts[name].count(part) for part in parts] == [1] * len(parts), suite.texts[name]
    assert overwritten not in suite.texts["failure_silent_inside_raises"]
    assert "2 times" not in suite.texts["failure_once_expected_once_swallowed"]
    assert not [name for name, text in suite.texts.items() if "/torchsan/" in text]


def test_the_summary_counts_over_all_tests(suite):
    called = SUITE.count("def test_") - 4  # the others fail in their set-up
    assert f"torchsan: 5 findings (1 of {called} tests went unwatched)" in suite.output
    assert suite.output.count("torchsan: not covered: the Python processes that tests started") == 1
    assert [line.split()[1:] for line in suite.output.splitlines() if line.startswith("  model.py:5:5")] == [
        ["lost-write", "11", "times"]
    ]


def test_without_the_flag_it_is_inert(tmp_path):
    test = """
        import sys, pytest

        @pytest.mark.torchsan(expect="no-such-kind")
        def test_nothing_is_loaded():
            assert "torch" not in sys.modules
            ours = {name for name in sys.modules if name.startswith("torchsan")}
            assert ours == {"torchsan", "torchsan.plugins", "torchsan.plugins.pytest_plugin"}
    """
    files = {"test_it.py": test, "pyproject.toml": "[tool.torchsan]\nignor = []"}
    for words in [(), ("--torchsan", "--no-torchsan")]:
        run = Run(tmp_path, files, *words)
        assert (run.status, run.outcomes) == (0, {"nothing_is_loaded": "passed"}), run.output
        assert "torchsan:" not in run.output
    run = Run(tmp_path, files, "--torchsan")
    assert run.status == pytest.ExitCode.USAGE_ERROR
    assert "unknown setting 'ignor'; did you mean 'ignore'?" in run.output


def test_it_waits_for_the_tests_own_import_and_lets_a_doctest_show_an_error(tmp_path):
    doctest = """
        >>> import torch
        >>> torch.ones(1, requires_grad=True).add_(1)
        Traceback (most recent call last):
        RuntimeError: a leaf Variable that requires grad is being used in an in-place operation.
    """
    test = """
        import sys

        def test_first():
            assert "torch" not in sys.modules

        def test_second():
            import model
            model.lose()
    """
    run = Run(tmp_path, {"model.py": MODEL, "test_it.py": test, "test_shown.txt": doctest}, "--torchsan")
    assert run.outcomes == {"first": "passed", "second": "failure", "shown.txt": "passed"}, run.output
    assert "warning[lost-write]" in run.texts["second"]


def test_the_summary_says_if_no_test_imported_torch(tmp_path):
    run = Run(tmp_path, {"test_it.py": "def test_it(): pass"}, "--torchsan")
    assert "torchsan: no findings (no test that ran imported torch)" in run.output


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("packages", "complaint"),
    [
        (["pytest==7.3.2"], "needs pytest 7.4 or later, and this is 7.3.2"),
        (["pytest==7.4.4", "pluggy==1.0.0"], "needs pluggy 1.2 or later, and this is 1.0.0"),
        (["pytest==7.4.0", "pluggy==1.2.0"], None),
    ],
)
def test_an_old_pytest_works_or_is_told_what_it_lacks(packages, complaint, tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path / "old", *packages], check=True)
    files = {"model.py": MODEL, "test_it.py": "import model\ndef test_it():\n    model.lose()"}
    words = "-p", "torchsan.plugins.pytest_plugin", "test_it.py"
    variables = {"PYTHONPATH": str(tmp_path / "old"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert Run(tmp_path, files, *words, **variables).outcomes == {"it": "passed"}
    run = Run(tmp_path, files, *words, "--torchsan", **variables)
    if complaint:
        assert (run.status, complaint in run.output) == (pytest.ExitCode.USAGE_ERROR, True), run.output
    else:
        assert run.outcomes == {"it": "failure"} and "warning[lost-write]" in run.texts["it"], run.output


HINTS = """\
import pytest, torch

def flip():
    return torch.ones(2).flip(0)

def test_first(): flip()
def test_second(): flip()

@pytest.mark.torchsan(ignore="lost-write")
def test_ignored(): flip()

@pytest.mark.torchsan(expect="lost-write")
def test_expected(): flip()
"""


@pytest.mark.parametrize(
    ("words", "outcome"),
    [(["--torchsan", "-n", "1"], "passed"), (["--torchsan-strict"], "failure")],
    ids=["xdist", "strict"],
)
@pytest.mark.exhaustive
def test_a_hint_is_shown_at_the_end_and_fails_a_test_only_under_strict(tmp_path, words, outcome):
    files = {"test_it.py": HINTS, "conftest.py": "from support import hinting\nhinting.install()"}
    run = Run(tmp_path, files, *words, PYTHONPATH=TESTS)
    assert run.outcomes == {"first": outcome, "second": outcome, "ignored": "passed", "expected": "passed"}, run.output
    assert run.output.count("test_it.py:4:12, in flip (seen 2 times)") == 1
    assert "torchsan: no findings, 1 hint" in run.output
    assert ("hint[lost-write]: this flips" in run.texts["first"]) == (outcome == "failure")


def test_no_torchsan_undoes_the_strict_flag(tmp_path):
    run = Run(tmp_path, {"test_it.py": "def test_it(): pass"}, "--torchsan-strict", "--no-torchsan")
    assert run.outcomes == {"it": "passed"} and "torchsan:" not in run.output
