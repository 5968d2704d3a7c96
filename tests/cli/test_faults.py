"""A fault of torchsan's neither ends nor changes a run, and is said once, in the summary.

Each fault is put into the real code by a `sitecustomize`, as the module is imported, in every process of the run.
"""

import json

import pytest
from support.launching import FIND, TORCH, lines, run

INJECTOR = """
import importlib, os, sys
def injected(*args, **kwargs):
    raise ZeroDivisionError("injected")
if {where!r} == ("child" if "child.py" in sys.orig_argv else "main") or {where!r} == "all":
    module, _, path = {target!r}.partition(":")
    owner = importlib.import_module("torchsan." + module)
    *owners, name = path.split(".")
    for each in owners:
        owner = getattr(owner, each)
    getattr(owner, name)
    setattr(owner, name, injected)
"""
MAIN = """
    import threading
    threading.Thread(target=int).start()
    statuses = [subprocess.run([sys.executable, "child.py"], env=os.environ).returncode for _ in range(2)]
    if not (pid := os.fork()):
        os._exit(4)
    print(statuses, os.waitpid(pid, 0)[1] >> 8)
    sys.exit(7)
"""
OUTPUT = "child\nchild\n[3, 3] 4\n"


def run_with_fault(folder, target, where, child, *flags):
    folder.write("faulty/sitecustomize.py", INJECTOR.format(target=target, where=where))
    folder.write("child.py", child, "\nprint('child'); sys.exit(3)")
    folder.write("main.py", FIND, MAIN)
    done, _ = run(folder, *flags, "main.py", env={"PYTHONPATH": "faulty"})
    assert (done.returncode, done.stdout) == (7, OUTPUT), done.stderr
    assert done.stderr.count("ZeroDivisionError: injected") == 1, done.stderr
    assert done.stderr.count("a fault in torchsan itself") == 1, done.stderr
    assert "finding" in done.stderr.partition("ZeroDivisionError: injected")[2]


@pytest.mark.parametrize(
    ("target", "where"),
    [
        ("run.bootstrap:start", "child"),
        ("run.environment:patch", "child"),
        ("run.imports:_Finder.install", "all"),
        ("run.threads:adopt_early_threads", "main"),
        ("run.environment:_prepare", "main"),
        ("run.job:Job.open", "main"),
        ("run.processes:ProcessTree.__init__", "main"),
        ("run.job:Job._look_for_unwatched", "main"),
        ("run.job:Job.close", "main"),
        ("run.job:Job.report", "main"),
        ("run.ending:SigtermHandler.install", "main"),
        ("run.command:MainWatcher._remark", "main"),
        ("run.summary:summarize", "main"),
        ("findings.output:Output.write", "main"),
    ],
)
@pytest.mark.exhaustive
def test_a_fault_while_processes_start_and_end(folder, target, where):
    run_with_fault(folder, target, where, FIND)


@pytest.mark.parametrize(
    ("target", "where"),
    [
        ("run.watcher:render_text", "child"),
        ("run.spool:report_to_json", "child"),
        ("run.spool:report_from_json", "main"),
        ("run.watcher:Watcher._hook_endings", "child"),
        ("run.watcher:Watcher.stop_session", "child"),
        ("run.worker:_claim_program", "child"),
    ],
)
def test_a_fault_while_a_finding_is_passed_on(folder, target, where):
    run_with_fault(folder, target, where, FIND + "find(1)")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "target",
    [
        "run.worker:watcher",
        "run.plan:WorkerSetup.apply",
        "run.watcher:Watcher._start_session",
        "run.watcher:Watcher._await_stops",
        "run.watcher:Watcher.finish",
        "run.stopper:Stopper.set_state",
        "run.stopping:StopRequest._file",
    ],
)
def test_a_fault_in_watching_a_child(folder, target):
    run_with_fault(folder, target, "child", TORCH + "step()", "--steps=9")


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        ("shutil.rmtree(run)", "was removed"),
        ("open(run + '/damaged.json', 'w').write('{')", "JSONDecodeError"),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))", "was full"),
    ],
)
def test_a_folder_that_is_removed_damaged_or_full(folder, damage, said):
    head = "import glob, resource, shutil\nfind(1)\n(run,) = glob.glob('tmp/torchsan-*')\n"
    folder.write("child.py", FIND, head, f"{damage}\nfind(2); print('child'); sys.exit(3)")
    folder.write("main.py", FIND, "print(subprocess.run([sys.executable, 'child.py'], capture_output=True).stdout)")
    done, report = run(folder, "main.py")
    assert done.stdout == "b'child\\n'\n"
    assert [said in fault for fault in report["faults"]] == [True], done.stderr


def test_fail_fast_does_not_wait_for_a_folder_that_has_gone(folder):
    folder.write("main.py", FIND, "import shutil; from torchsan.run.worker import watcher; watcher()\n")
    folder.write("main.py", (folder.path / "main.py").read_text(), "shutil.rmtree('tmp'); find(1); print('on')")
    done, report = run(folder, "--fail-fast", "--", "python", "main.py")
    assert (done.stdout, "warning[lost-write]" in done.stderr, len(report["faults"])) == ("", True, 1)


def test_a_fault_in_a_notebooks_kernel(folder):
    folder.write("faulty/sitecustomize.py", INJECTOR.format(target="source.cells:aligned", where="all"))
    folder.write("n.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": "print(1)"}] * 2}))
    done, report = run(folder, "n.ipynb", env={"PYTHONPATH": "faulty"})
    assert (done.returncode, done.stdout, len(report["faults"])) == (0, "1\n1\n", 1)


def test_a_run_without_a_fault_has_none(folder):
    folder.write("child.py", FIND, "print('child'); sys.exit(3)")
    folder.write("main.py", FIND, MAIN)
    done, report = run(folder, "main.py")
    assert (done.returncode, done.stdout, lines(report)) == (7, OUTPUT, {})
