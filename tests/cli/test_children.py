"""Every Python below a run is watched, however it was started; or the report says that it was not."""

import glob
import os
import subprocess
import sys

import pytest
from support.launching import FIND, LOST_LINE, TORCH, finish, lines, make_python, run, start

CHILD = FIND + "find(int(sys.argv[1]))\n"
WHO_AM_I = """
    import os, sys
    print(sys.path, os.environ.get("PYTHONPATH"), [name for name in os.environ if "TORCHSAN_RUN" in name])
    try:
        import sitecustomize
        print(sitecustomize.__file__, getattr(sys, "customized", 0))
    except ImportError as error:
        print(error)
"""


def test_every_way_of_starting_a_python_from_python(folder):
    sweep = """
        import asyncio, concurrent.futures, joblib, multiprocessing
        child = lambda line: [sys.executable, "child.py", str(line)]
        kept = {name: value for name, value in os.environ.items() if name == "PYTHONPATH"}
        async def later():
            await (await asyncio.create_subprocess_exec(*child(8))).wait()
        if __name__ == "__main__":
            subprocess.run(child(1))
            print(subprocess.run(child(2), env=kept, capture_output=True).stderr)
            os.system(" ".join(child(3)))
            os.waitpid(os.posix_spawn(sys.executable, child(4), kept), 0)
            os.spawnve(os.P_WAIT, sys.executable, child(5), kept)
            with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
                pool.submit(find, 6).result()
            joblib.Parallel(2)([joblib.delayed(find)(7)])
            joblib.externals.loky.get_reusable_executor(reuse=True).shutdown()
            asyncio.run(later())
            os.environ["PYTHONPATH"] = os.pathsep.join([".", *kept.values()])
            os.system(" ".join(child(9)))
            os.execlp("sh", "sh", "-c", " ".join(child(10)) + "; exit 7")
    """
    folder.write("child.py", CHILD)
    folder.write("sweep.py", FIND, sweep)
    done, report = run(folder, "sweep.py")
    assert (done.returncode, lines(report)) == (7, dict.fromkeys(range(1, 11), 1)), done.stderr
    assert (done.stderr.count("warning[lost-write]"), done.stderr.count("torchsan: 10 findings")) == (10, 1)
    assert "uncovered" not in report


def test_an_environment_that_is_given_by_keyword_reaches_the_new_program(folder):
    folder.write("main.py", "import os; os.execve('/bin/sh', ['sh', '-c', 'echo $GIVEN'], env={'GIVEN': 'yes'})")
    assert run(folder, "main.py")[0].stdout == "yes\n"


def test_a_finding_is_shown_to_the_user_and_not_to_a_parent_that_reads_stderr(folder):
    folder.write("child.py", CHILD)
    folder.write("main.py", FIND, "print(subprocess.run([sys.executable, 'child.py', '1'], stderr=-1).stderr)")
    done, _ = run(folder, "main.py")
    assert (done.returncode, done.stdout, done.stderr.count("warning[lost-write]")) == (1, "b''\n", 1)


@pytest.mark.exhaustive
def test_a_child_is_watched_from_its_import_of_torch_and_one_that_is_out_of_reach_is_named(folder):
    folder.write("train.py", TORCH, "bug(); bug(); print(torch.get_num_threads())")
    path = os.pathsep.join(entry for entry in sys.path if entry.endswith("site-packages"))
    folder.write("train.sh", f"OMP_NUM_THREADS=1 python train.py; PYTHONPATH={path} python -S train.py")
    done, report = run(folder, "--", "sh", "train.sh")
    assert (done.returncode, done.stdout.split()[0], lines(report)) == (1, "1", {LOST_LINE: 2})
    if sys.platform == "linux":
        (gap,) = report["uncovered"]
        assert "python -S train.py` ran unwatched" in gap
        assert gap in done.stderr


def test_a_function_that_joblib_sends_keeps_its_file_and_its_pickle(folder):
    program = """
        import cloudpickle, hashlib, joblib, sys
        def where():
            return (lambda: sys._getframe().f_code.co_filename)()
        print(hashlib.sha256(cloudpickle.dumps(where)).hexdigest())
        print(*joblib.Parallel(2)([joblib.delayed(where)()]))
    """
    folder.write("main.py", program)
    assert run(folder, "main.py")[0].stdout.split() == [
        folder.python("main.py").stdout.split()[0],
        f"{folder.path}/main.py",
    ]


def test_an_installed_torchsan_reaches_a_python_that_has_lost_pythonpath(folder):
    python = make_python(folder.path / "venv", with_torchsan=True)
    folder.write("child.py", CHILD)
    folder.write("own/sitecustomize.py", "print('theirs')")
    script = """
        PYTHONPATH=. python child.py 1
        python -I child.py 2
        python -E child.py 3
        PYTHONPATH=own:$PYTHONPATH python child.py 4
        unset PYTHONPATH; python child.py 5
    """
    done, report = run(folder, "--", "sh", "-c", script, python=python)
    assert (lines(report), done.stdout) == (dict.fromkeys(range(1, 6), 1), "theirs\n"), done.stderr


@pytest.mark.parametrize("is_installed", [False, True])
@pytest.mark.parametrize("path", ["", "own"])
def test_a_python_sees_its_own_path_variables_and_sitecustomize(folder, path, is_installed):
    python = make_python(folder.path / "venv", with_torchsan=True) if is_installed else sys.executable
    folder.write("own/sitecustomize.py", "import sys; sys.customized = getattr(sys, 'customized', 0) + 1")
    folder.write("deep/who.py", WHO_AM_I)
    script = f"{python} deep/who.py; PYTHONPATH=$PYTHONPATH:src {python} deep/who.py"
    variables = {"PYTHONPATH": path} if path else {}
    plain = subprocess.run(script, shell=True, cwd=folder.path, env=os.environ | variables, capture_output=True)
    done, _ = run(folder, "--", "sh", "-c", script, env=variables)
    assert (done.stdout, done.stderr) == (
        plain.stdout.decode(),
        "torchsan: no findings (the program did not import torch)\n",
    )


@pytest.mark.parametrize("is_installed", [False, True])
def test_variables_that_have_outlived_their_run_do_nothing(folder, is_installed):
    python = make_python(folder.path / "venv", with_torchsan=True) if is_installed else sys.executable
    done, _ = run(folder, "--", "sh", "-c", 'echo "PYTHONPATH=$PYTHONPATH TORCHSAN_RUN=$TORCHSAN_RUN"')
    program = (
        "import sys; print([name for name in [*sys.modules, *sys.path] if 'torchsan.run' in name.replace('/', '.')])"
    )
    later = subprocess.run(["env", *done.stdout.split(), python, "-c", program], capture_output=True, text=True)
    assert (later.stdout, later.stderr) == ("[]\n", "")


def test_a_python_that_does_not_import_torch_loads_next_to_nothing(folder):
    program = "import sys; print(*sys.modules)"
    added = set(run(folder, "--", "python", "-c", program)[0].stdout.split())
    added -= set(folder.python("-c", program).stdout.split())
    ours = {name for name in added if name.startswith("torchsan")}
    assert ours == {
        "torchsan",
        "torchsan.run",
        *(f"torchsan.run.{n}" for n in ("bootstrap", "environment", "imports", "membership", "registry")),
    }
    assert added - ours <= {
        "__future__",
        "atexit",
        "_posixsubprocess",
        "importlib",
        "warnings",
        "importlib._bootstrap",
        "importlib._bootstrap_external",
    }


def other_pythons():
    return sorted(glob.glob(os.path.expanduser("~/.pyenv/versions/[23].[67].*/bin/python")))


@pytest.mark.parametrize("other", ["bare", "older torchsan", *other_pythons()])
def test_a_python_without_torchsan_runs_untouched_and_is_named(folder, other):
    python = other if os.path.isabs(other) else make_python(folder.path / "venv", with_torchsan=False)
    if other == "older torchsan":
        (packages,) = folder.path.glob("venv/lib/*/site-packages")
        folder.write(packages / "torchsan" / "__init__.py", "__version__ = '0.0.1'")
    folder.write("own/sitecustomize.py", "import sys; sys.customized = 1")
    folder.write(
        "who.py", "import sys, sitecustomize; print(sys.path, sitecustomize.sys.customized, 'torchsan' in sys.modules)"
    )
    plain = subprocess.run([python, "who.py"], cwd=folder.path, env={"PYTHONPATH": "own"}, capture_output=True)
    done, report = run(folder, "--", python, "who.py", env={"PYTHONPATH": "own"})
    (gap,) = report["uncovered"]
    assert (done.returncode, done.stdout) == (0, plain.stdout.decode())
    assert gap.startswith(f"{python} ran unwatched")
    assert done.stderr == f"torchsan: not covered: {gap}\ntorchsan: no findings (nothing was watched)\n"


@pytest.mark.parametrize(
    "ending", ["os._exit(0)", "os.kill(os.getpid(), 9)", "os.abort()", "os.execlp('true', 'true')"]
)
def test_a_child_that_ends_abruptly_loses_no_finding(folder, ending):
    folder.write("child.py", FIND, f"find(1); find(1); {ending}")
    done, report = run(folder, "--", "sh", "-c", "ulimit -c 0; python child.py; true")
    assert (done.returncode, lines(report)) == (1, {1: 2 if "exit" in ending or "exec" in ending else 1})


def test_os_exit_in_the_main_process_still_gives_the_summary(folder):
    folder.write("child.py", CHILD)
    folder.write("main.py", FIND, "print('lost'); subprocess.run([sys.executable, 'child.py', '1']); os._exit(0)")
    done, report = run(folder, "main.py", env={"PYTHONUNBUFFERED": ""})
    assert (done.returncode, done.stdout, lines(report)) == (1, "", {1: 1})


def test_children_that_outlive_the_command_get_a_moment_and_are_then_named(folder):
    folder.write("late.py", FIND, "time.sleep(1); find(1)")
    folder.write("server.py", FIND, "find(2); time.sleep(999)")
    process = start(folder, "--", "sh", "-c", "python late.py & python server.py &")
    done, report = finish(folder, process, leaves_processes=True)
    assert (done.returncode, lines(report)) == (1, {1: 1, 2: 1})
    assert report["uncovered"] == ["the rest of 1 Python program still running at the end"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a process that has not joined the run")
def test_a_child_that_is_slow_to_start_is_waited_for(folder):
    slow_start = """
        import os, sys, time
        end = time.monotonic() + 1
        while time.monotonic() < end:
            pass
        os.execv(sys.executable, [sys.executable, "child.py", "1"])
    """
    folder.write("slow.py", slow_start)
    folder.write("child.py", CHILD)
    done, report = run(folder, "--", "sh", "-c", "python -S slow.py &")
    assert (done.returncode, lines(report)) == (1, {1: 1})


@pytest.mark.parametrize("outer", [("--", "python", "-m", "torchsan"), ("-m", "torchsan")])
def test_a_nested_run_has_its_own_report_and_passes_its_findings_up(folder, outer):
    folder.write("child.py", CHILD)
    done, report = run(folder, *outer, "run", "--output=inner.txt", "--", "python", "child.py", "1")
    assert (done.returncode, lines(report), done.stderr.count("warning[lost-write]")) == (1, {1: 1}, 1)
    assert "1 finding" in (folder.path / "inner.txt").read_text()
    assert "uncovered" not in report


@pytest.mark.exhaustive
def test_an_installed_console_script_is_the_users_code(folder):
    python = make_python(folder.path / "venv", with_torchsan=True)
    (packages,) = folder.path.glob("venv/lib/*/site-packages")
    folder.write(packages / "tool" / "__init__.py", TORCH)
    folder.write("venv/bin/tool", f"#!{python}\nimport sys\nfrom tool import bug\nsys.exit(bug())\n")
    (folder.path / "venv/bin/tool").chmod(0o755)
    _, report = run(folder, "--", "tool", python=python)
    assert lines(report) == {LOST_LINE: 1}


@pytest.mark.exhaustive
def test_pytest_as_a_command(folder):
    folder.write("test_it.py", TORCH, "def test_it(): bug()")
    done, report = run(folder, "--", "python", "-m", "pytest", "-q")
    assert (done.returncode, lines(report), "1 passed" in done.stdout) == (1, {LOST_LINE: 1}, True)
    assert "warning[lost-write]" in done.stderr


@pytest.mark.exhaustive
def test_threads_that_are_older_than_a_childs_import_of_torch_are_protected(folder):
    program = """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()
        import torch
        def gradient():
            w = torch.zeros(1, requires_grad=True)
            w.exp().add_(5).backward()
            return w.grad.item()
        print(pool.submit(gradient).result(), gradient())
    """
    folder.write("main.py", program)
    done, report = run(folder, "--protect", "--", "python", "main.py")
    assert (done.returncode, done.stdout, report["protected"][0]["writes"]) == (0, "1.0 1.0\n", 2), done.stderr
