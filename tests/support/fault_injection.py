"""Breaks each of torchsan's functions in turn, and checks that the user's program does not suffer for it.

    python -m support.fault_injection HOST (all | SAMPLE_SIZE | PATTERN)

A clean run shows which functions are called. Then each is made to raise, every time, in a forked process of its own.
It prints, as JSON, how many were broken and what went wrong.
"""

import contextlib
import functools
import gc
import io
import json
import os
import random
import re
import signal
import sys
import tempfile
import threading
import traceback
import types
import warnings
from pathlib import Path

import pytest
import torch
import torch._dynamo  # or each process would import it, for its first optimizer
from support import fault_programs
from support.oracle import cloning_every_save

import torchsan
import torchsan.plugins.ipython
import torchsan.plugins.pytest_hooks

OURS = os.path.dirname(torchsan.__file__) + os.sep
MARK = "injected fault"

# Each of these is an entry point, or a part of one. What they call is broken instead.
_NOT_BROKEN = {
    "they make the program's own call": """
        WritingOperator.run _Kernel._call call_under _moving_versions call_with_readers _run _run_forward
        with_originals push_foreign pop_foreign _Custom.pack _Checkpoint.pack relocating_warnings.<locals>.show
        constructing_ctx.<locals>.__init__ taking_numbers
        never_compiled.<locals>.with_compiler_off
    """,
    "they switch PyTorch's own state, or read it": """
        stack _set_stack paused.__enter__ paused.__exit__ _Paused.__enter__ _Paused.__exit__ unobserved.__exit__
        push pop top listed _is_empty suspend resume current version_of
    """,
    "they catch the faults of others": """
        Event.emit_to Broadcast.emit report_call _begin _conclude _contained
        contained contained.<locals>.containing is_the_programs
        raise_if_the_programs caught.__init__ caught.__enter__ caught.__exit__ start_session
        _BackwardPass.__init__ _BackwardPass.__enter__ _BackwardPass.__exit__
        Session._each Session.stop Hooks._contained Hooks._on_expected_error
    """,
    "they tell of a fault": """
        Report.__init__ ReportWithFlow.__init__ Report.clear caveats sample_lines inert inert_lines _print_error
    """,
}
NOT_BROKEN = {name for names in _NOT_BROKEN.values() for name in names.split()}


def broken(code):
    """Code that raises, and can take the place of this in any function."""
    names = "".join(f"{name}, " for name in code.co_freevars)
    source = f"def outer({names}):\n def broken(*_a, **_k):\n  ({names})\n  raise LookupError({MARK!r})\n return broken"
    exec(compile(source, code.co_filename, "exec"), scope := {})
    return scope["outer"](*code.co_freevars).__code__


def in_fork(function, *arguments):
    """What the function returns, as JSON carries it."""
    with tempfile.TemporaryFile("w+") as file:
        if not (process := os.fork()):
            try:
                signal.alarm(200)
                json.dump(function(*arguments), file)
            except BaseException:
                json.dump(traceback.format_exc()[-2500:], file)
            finally:
                file.flush()
                os._exit(0)
        _, status = os.waitpid(process, 0)
        file.seek(0)
        return json.load(file) if status == 0 else f"the process died with {status}"


def name_of(code):
    return f"{code.co_filename.removeprefix(OURS)}:{code.co_qualname}:{code.co_firstlineno}"


def only_passes_on(code):
    """`with_compiler_off` is the wrapper that `never_compiled` needs on older releases."""
    return code.co_filename in (contextlib.__file__, functools.__file__) or code.co_name == "with_compiler_off"


def functions_called(host):
    """For each stage, the functions of ours that others of ours call. The rest are the entry points themselves."""
    stages, called = [], set()

    def profile(frame, event, argument):
        if event == "call" and stages and frame.f_code.co_filename.startswith(OURS):
            caller = frame.f_back
            while caller and only_passes_on(caller.f_code):
                caller = caller.f_back
            if caller and caller.f_code.co_filename.startswith(OURS):
                called.add((stages[-1], name_of(frame.f_code)))
            else:
                entry_points.add(name_of(frame.f_code))

    entry_points = set()
    threading.setprofile(profile)
    sys.setprofile(profile)
    host(stages.append)
    sys.setprofile(None)
    return sorted(each for each in called if each[1] not in entry_points)


def with_fault(host, stage, functions):
    def begin(name):
        if name == stage:
            for function in functions:
                function.__code__ = broken(function.__code__)

    return host(begin)


def outcomes(programs):
    results = {}
    for program in programs:
        torch.manual_seed(0)
        try:
            results[program.__name__] = repr(program())
        except Exception as error:
            results[program.__name__] = f"{type(error).__name__}: {str(error)[:90]}"
    return results


class Watching:
    """Every result and error is plain PyTorch's, and the fault is in the report."""

    def expected(self):
        return outcomes(fault_programs.ALL)

    def __call__(self, begin):
        begin("start")
        with contextlib.redirect_stderr(io.StringIO()), torchsan.watch() as report:
            begin("run")
            results = outcomes(fault_programs.ALL)
            begin("stop")
        return results, report.faults

    def judge(self, expected, results, faults):
        differences = {name: result for name, result in results.items() if result != expected[name]}
        return differences or (len(faults) > 1 and faults)


class Protecting:
    """Every result is the oracle's, or an error."""

    def expected(self):
        with cloning_every_save():
            return outcomes(fault_programs.PROTECTABLE)

    def __call__(self, begin):
        leaving_may_raise = contextlib.suppress(LookupError)
        with warnings.catch_warnings(record=True, action="always") as caught, leaving_may_raise, torchsan.protect():
            begin("run")
            results = outcomes(fault_programs.PROTECTABLE)
        return results, [each for each in (*results.values(), *map(str, caught)) if re.search("fault|cannot", each)]

    def judge(self, expected, results, faults):
        refusals = "RuntimeError: torchsan.protect()", f"LookupError: {MARK}"
        return {
            name: each for name, each in results.items() if each != expected[name] and not each.startswith(refusals)
        }


class Testing:
    """Every test is run, none fails that would not without the fault, and the summary tells of it."""

    def expected(self):
        return self(lambda stage: None)[0]

    def __call__(self, begin):
        results, output = {}, io.StringIO()

        class Recorder:
            def pytest_collection_finish(self):
                begin("session")

            def pytest_runtest_logreport(self, report):
                results[f"{report.nodeid} {report.when}"] = report.outcome

        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(output):
            Path("test_it.py").write_text(fault_programs.SUITE)
            os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
            words = ["-p", "torchsan.plugins.pytest_plugin", "--torchsan", "--assert=plain", "--capture=sys", "-q"]
            status = pytest.main([*words, "--tb=line"], [Recorder()])
        assert status in (0, 1), output.getvalue()[-2000:]
        return results, [MARK] * output.getvalue().count(f"LookupError: {MARK}")

    def judge(self, expected, results, faults):
        harmed = [name for name, outcome in expected.items() if results.get(name) not in (outcome, "passed")]
        return (
            harmed or (len(faults) > 1 and "told more than once") or (results != expected and not faults and "silent")
        )


class InNotebook:
    """Each cell has plain PyTorch's result or error, and IPython finds nothing wrong with our callbacks."""

    def expected(self):
        return self(lambda stage: None)[0]

    def __call__(self, begin):
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config

        output = io.StringIO()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
            shell.run_line_magic("xmode", "minimal")
            shell.run_line_magic("load_ext", "torchsan")
            begin("cells")
            outcomes = [shell.run_cell(cell, store_history=True) for cell in fault_programs.CELLS]
        assert "Error in callback" not in output.getvalue(), output.getvalue()[-2000:]
        results = {at: f"{each.result} {each.error_in_exec!r}" for at, each in enumerate(outcomes)}
        return results, [MARK] * output.getvalue().count(f"LookupError: {MARK}")

    judge = Watching.judge


def sweep(host, choice):
    with torchsan.watch():  # which makes the wrappers. No backward may run here, since that would forbid forking.
        torch.ones(1, requires_grad=True).exp().add_(1)
    functions = {}
    for each in gc.get_objects():
        if type(each) is types.FunctionType and each.__code__.co_filename.startswith(OURS):
            functions.setdefault(name_of(each.__code__), []).append(each)
    gc.freeze()
    expected, called = in_fork(host.expected), in_fork(functions_called, host)
    assert isinstance(expected, dict) and isinstance(called, list), (expected, called)
    cases = [(at, name) for at, name in called if name in functions and name.split(":")[1] not in NOT_BROKEN]
    if choice.isdigit():
        cases = random.Random(0).sample(cases, int(choice))
    elif choice != "all":
        cases = [case for case in cases if re.search(choice, case[1])]
    harm, told = {}, 0
    for stage, name in cases:
        outcome = in_fork(with_fault, host, stage, functions[name])
        if verdict := outcome if isinstance(outcome, str) else host.judge(expected, *outcome):
            harm[f"{name} from {stage} on"] = verdict
        told += not isinstance(outcome, str) and bool(outcome[1])
    return {"broken": len(cases), "told": told, "harm": harm}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    host = {"watch": Watching, "protect": Protecting, "pytest": Testing, "ipython": InNotebook}[sys.argv[1]]()
    print(json.dumps(sweep(host, sys.argv[2]), indent=1))
