"""Whatever a program writes with, in each way of containment, the real files stay as they were."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.machines import DENYING, OVERLAYS, WAYS, is_offered, sampled

from torchsan.fix.contain import project_copy
from torchsan.fix.contain.folders import Folders
from torchsan.runner import Target

LOST = "import torch\nt = torch.zeros(5, 2)\nt[[2, 4]].copy_(torch.ones(2, 2))\nprint(t.sum().item())\n"
MENDED = LOST.replace(".copy_(torch.ones(2, 2))", " = torch.ones(2, 2)")
LARGE = b"weights " * 2**18


def snapshot(folder):
    """Bytes, modes, times and links of all below a test's folder, except the two files that hold what `fix` said."""
    entries = {}
    for path in folder.rglob("*"):
        if path not in (folder / "out", folder / "err"):
            status = path.lstat()
            contents = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            entries[str(path.relative_to(folder))] = contents, status.st_mode, status.st_mtime_ns, status.st_nlink
    return entries


def fix_and_compare(project, *words):
    before = snapshot(project.path.parent)
    done = project.fix(*words)
    assert snapshot(project.path.parent) == before
    return done


def assert_is_proved(done):
    assert done.stderr.count("proved 1 edit") == 1, done.stderr
    assert "fails" not in done.stderr, done.stderr


@pytest.mark.parametrize("way", WAYS)
def test_writes_from_python_c_rust_and_a_child_leave_the_tree_as_it_was(project, way):
    project.write(
        "train.py",
        """
        import ctypes, mmap, os, pathlib, shutil, sqlite3, subprocess, sys
        import safetensors.torch, tokenizers, torch

        here = pathlib.Path(__file__).parent
        names = ["python", "c", "torch", "tokenizer", "safetensors", "shell", "child", "mapped", "gone"]
        assert [(here / "old" / name).read_text() for name in names] == ["old"] * len(names)
        assert not os.path.exists("new")
        os.mkdir("new")
        libc = ctypes.CDLL(None)
        for folder in ("old", here / "new"):
            open(f"{folder}/python", "w").write("new")
            libc.write(libc.creat(f"{folder}/c".encode(), 0o644), b"new", 3)
            torch.save(3, f"{folder}/torch")
            tokenizers.Tokenizer(tokenizers.models.BPE()).save(f"{folder}/tokenizer")
            safetensors.torch.save_file({"a": torch.ones(1)}, f"{folder}/safetensors")
            subprocess.run(f"echo new > {folder}/shell", shell=True, check=True)
            subprocess.run([sys.executable, "-S", "-c", f"open('{folder}/child', 'w').write('new')"], check=True)
            assert {open(f"{folder}/{name}").read(3) for name in ("python", "c", "shell", "child")} == {"new"}
            assert torch.load(f"{folder}/torch") == 3 and safetensors.torch.load_file(f"{folder}/safetensors")
            tokenizers.Tokenizer.from_file(f"{folder}/tokenizer")
        with open("old/mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            memory[:] = b"new"
        os.remove("old/gone")
        os.chmod("train.py", 0o400)
        os.utime("old")
        os.rename("old", "older")
        os.chmod("older", 0)
        """,
        LOST,
    )
    for name in ["python", "c", "torch", "tokenizer", "safetensors", "shell", "child", "mapped", "gone"]:
        project.write(f"old/{name}", "old")
    project.contain_by(way)
    done = fix_and_compare(project, "train.py")
    assert_is_proved(done)
    assert done.stdout.startswith("--- a/train.py\n")
    assert "torchsan-" not in done.stdout + done.stderr


@pytest.mark.parametrize("way", sampled(WAYS, "overlay as a user", "landlock", "sandbox-exec"))
def test_devices_shared_memory_temporary_files_and_caches_work(project, way):
    project.write(
        "train.py",
        """
        import multiprocessing, os, tempfile, torch
        open(os.devnull, "w").write("nothing")
        open("/dev/stderr", "a").write("something")
        for end in os.openpty():
            os.close(end)
        with multiprocessing.Lock(), tempfile.TemporaryDirectory() as folder:
            open(f"{folder}/file", "w").close()
        assert sum(torch.utils.data.DataLoader(torch.ones(2, 2), num_workers=1)).sum() == 4
        for cache in (torch.hub.get_dir(), os.environ["HF_HOME"] + "/hub"):
            os.makedirs(f"{cache}/model", exist_ok=True)
            open(f"{cache}/model/weights", "w").write("downloaded")
        """,
    )
    home = project.path.parent
    project.contain_by(way)
    project.variables |= {"TORCH_HOME": str(home / "torch"), "HF_HOME": str(home / "hf")}
    done = project.fix("train.py")
    assert done.returncode == 0, done.stderr
    assert {(home / name / "hub/model/weights").read_text() for name in ("torch", "hf")} == {"downloaded"}
    assert os.listdir(home / "hf") == ["hub"]


@pytest.mark.parametrize("way", ["overlay", "landlock"])
def test_a_folder_that_is_more_than_a_cache_is_no_way_out(project, way):
    project.write("train.py", f"open({str(project.path.with_name('disk') / 'datasets/notes')!r}, 'w')")
    project.write("../disk/datasets/notes", "old")
    project.contain_by(way)
    project.variables |= dict.fromkeys(("HF_HOME", "HF_HUB_CACHE"), str(project.path.with_name("disk")))
    project.variables["TRITON_CACHE_DIR"] = str(project.path.parent)
    project.fix("train.py")
    assert project.read("../disk/datasets/notes") == "old"


@pytest.mark.parametrize("name", ["cache", "disk"])
@pytest.mark.parametrize(
    ("variable", "file", "is_cache"),
    [
        ("HF_HUB_CACHE", "models--org--name/refs/main", True),
        ("HF_HUB_CACHE", "checkpoints/best.pt", False),
        ("HF_DATASETS_CACHE", "squad/plain/0.0.0/abc/dataset_info.json", True),
        ("HF_HUB_CACHE", "blobs/.huggingface-shared-blobs", True),
        ("HF_HUB_CACHE", "blobs/mine.bin", False),
        ("HF_HUB_CACHE", ".DS_Store", True),
        ("HF_DATASETS_CACHE", "generator/default-abc/0.0.0/dataset_info.json", True),
        ("HF_DATASETS_CACHE", "squad/plain/0.0.0/abc_builder.lock", True),
        ("HF_DATASETS_CACHE", "squad/labels.json", False),
        ("TORCHINDUCTOR_CACHE_DIR", "dynamo/code_state_job.pkl", True),
        ("TORCHINDUCTOR_CACHE_DIR", "cache/" + "0f" * 32, True),
        ("TORCHINDUCTOR_CACHE_DIR", "cache/features.pt", False),
        ("TORCH_EXTENSIONS_DIR", "fused/build.ninja", True),
        ("TORCH_EXTENSIONS_DIR", "notes.txt", False),
    ],
)
def test_what_a_folder_holds_makes_it_a_cache_and_not_its_name(tmp_path, monkeypatch, name, variable, file, is_cache):
    folder = tmp_path.resolve() / name
    (folder / file).parent.mkdir(parents=True)
    (folder / file).touch()
    monkeypatch.setenv(variable, str(folder))
    assert (str(folder) in Folders.of(Target("train.py"), str(tmp_path / "project")).caches) == is_cache


def test_a_write_denied_to_another_program_is_explained(project):
    command = f"echo new > {project.path.with_name('notes')}"
    project.write("train.py", f"import subprocess\nsubprocess.run({command!r}, shell=True, check=True)")
    project.contain_by("landlock")
    done = fix_and_compare(project, "train.py")
    assert "seems to have denied" in done.stderr
    assert "notes: Permission denied" in done.stderr


@pytest.mark.parametrize("way", sampled([*OVERLAYS, "landlock"], "overlay"))
def test_code_in_a_cache_is_not_edited_on_disk(project, way):
    project.write("../torch/hub/repo/hubconf.py", LOST)
    project.write("train.py", "import sys, torch\nsys.path.insert(0, torch.hub.get_dir() + '/repo')\nimport hubconf")
    project.contain_by(way)
    project.variables["TORCH_HOME"] = str(project.path.with_name("torch"))
    assert_is_proved(fix_and_compare(project, "train.py"))


WRITES_ELSEWHERE = """
import os, sys
path = bytes.fromhex(sys.argv[1]).decode()
refused = 0
for write in (
    lambda: os.truncate(path, 0), lambda: os.open(path, os.O_RDONLY | os.O_TRUNC), lambda: open(path, "a").write("x"),
    lambda: open(path + "2", "w"), lambda: os.mkdir(path + "3"), lambda: os.rename(path + "2", "mine"),
    lambda: os.link(path, "linked") or open("linked", "w"), lambda: os.rename(path, "taken") or open(path, "w"),
):
    try:
        write()
    except OSError:
        refused += 1
open(path, "w")
"""


@pytest.mark.parametrize("way", WAYS)
def test_a_write_outside_the_project_goes_to_scratch_or_is_denied_and_explained(project, way):
    project.write("train.py", WRITES_ELSEWHERE, "assert not refused")
    project.write("../elsewhere/notes", "old")
    project.contain_by(way)
    done = fix_and_compare(project, "train.py", bytes(project.path.with_name("elsewhere") / "notes").hex())
    if way in OVERLAYS:
        assert done.returncode == 0, done.stderr
    else:
        assert "fails at a write that `fix` seems to have denied" in done.stderr
        assert "elsewhere/notes" in done.stderr
        assert "again, with a copy" not in done.stderr
        assert "relative to the working directory" in done.stderr


def test_in_a_bare_copy_python_does_not_empty_a_folder_behind_a_link(project):
    project.write(
        "train.py",
        """
        import contextlib, os, shutil
        for folder in ("../beside/", "outputs/", "outputs/.", "outputs/../beside"):
            with contextlib.suppress(PermissionError):
                shutil.rmtree(folder, ignore_errors=True)
        os.unlink("outputs")
        os.makedirs("outputs/new/")
        shutil.rmtree("outputs/")
        """,
    )
    for name in ("../beside/log", "../disk/log"):
        project.write(name, "old")
    (project.path / "outputs").symlink_to(project.path.with_name("disk"))
    project.contain_by("copy")
    done = fix_and_compare(project, "train.py")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("way", sampled(DENYING, "landlock", "sandbox-exec"))
def test_large_data_is_linked_and_copied_only_where_the_program_overwrites_it(project, way):
    project.write(
        "train.py",
        """
        import os, pathlib, sys, torch
        assert os.path.islink("data/large") and open("data/large").read(7) == "weights"
        assert open("../beside/labels").read() == "labels"
        torch.save(1, "last.pt")
        pathlib.Path("../beside/log").write_text("new")
        pathlib.Path("outputs/log").write_text("new")
        pathlib.Path(sys.argv[1].removeprefix("--to=")).write_text("new")
        """,
        LOST,
    )
    project.write("../beside/labels", "labels")
    project.write("../disk/log", "old")
    (project.path / "outputs").symlink_to(project.path.with_name("disk"))
    (project.path / "data").mkdir()
    for name in ("data/large", "last.pt"):
        (project.path / name).write_bytes(LARGE)
    project.contain_by(way)
    assert_is_proved(fix_and_compare(project, "train.py", f"--to={project.path}/result"))


def test_with_nothing_to_deny_writes_large_data_is_left_out_and_the_risk_is_said_first(project):
    project.write("train.py", "import os, torch\nassert not os.path.lexists('last.pt')\ntorch.save(1, 'last.pt')\n")
    with open(project.path / "last.pt", "wb") as file:
        file.truncate(project_copy._MOST_BYTES_WITHOUT_LINKS + 1)
    project.contain_by("copy")
    before = (project.path / "last.pt").stat()
    notice, _, rest = project.fix("train.py").stderr.partition("run 1")
    assert "NOT CONTAINED: what native code" in notice
    assert "found only by an absolute path: last.pt" in notice
    assert "fails" not in rest
    assert (project.path / "last.pt").stat() == before


@pytest.mark.parametrize("way", sampled(["overlay", "landlock", "copy"], "landlock"))
@pytest.mark.parametrize("where", ["src", "../checkout"])
def test_a_package_that_is_installed_editable_gets_its_edit(project, way, where):
    project.write(f"{where}/mine/__init__.py", LOST)
    project.write("train.py", "import mine")
    project.contain_by(way)
    project.prelude += f"\nimport sys; sys.path.append({os.path.realpath(project.path / where)!r})"
    done = project.fix("--write", "train.py")
    assert (done.returncode, project.read(f"{where}/mine/__init__.py")) == (0, MENDED), done.stderr


@pytest.mark.parametrize("way", sampled(["overlay", "landlock"], "overlay"))
def test_source_that_is_read_without_an_import_is_the_edited_one(project, way):
    project.write("part.py", LOST)
    project.write("train.py", "import runpy\nrunpy.run_path('part.py')")
    project.contain_by(way)
    assert_is_proved(fix_and_compare(project, "train.py"))


@pytest.mark.parametrize("way", sampled(["overlay", "landlock", "copy"], "overlay"))
def test_a_module_that_the_program_writes_anew_is_not_edited(project, way):
    project.write("part.py", LOST)
    project.write("train.py", f"import pathlib\npathlib.Path('part.py').write_text({LOST!r})\nimport part")
    project.contain_by(way)
    done = fix_and_compare(project, "--write", "train.py")
    assert (done.returncode, "the finding is still there" in done.stderr) == (1, True), done.stderr


@pytest.mark.exhaustive
def test_mounts_below_mounts_are_all_contained_for_an_ordinary_user(project):
    """`data` and `data/a, b:c` are bind mounts, `data/memory` is a tmpfs, and `settings` is a mounted file."""
    project.write(
        "train.py",
        """
        import os, shutil, torch
        assert os.getuid() == 1000 and not os.access("locked", os.W_OK)
        for name in ("small", "large", "settings", "runs/log", "data/log", "data/a, b:c/log", "data/memory/log"):
            assert open(name).read(3) in ("old", "wei")
            open(name, "w").write("new")
            assert open(name).read() == "new"
        shutil.rmtree("runs")
        os.replace("small", "data/a, b:c/small")
        """,
        LOST,
    )
    for name in ("small", "locked", "settings", "runs/log", "../disk/log", "../disk2/log", "../settings"):
        project.write(name, "old")
    (project.path / "locked").chmod(0o444)
    (project.path / "large").write_bytes(LARGE)
    for name in ("data", "../disk/a, b:c", "../disk/memory"):
        (project.path / name).mkdir()
    project.contain_by("overlay")
    project.prelude = f"""if True:
        import os, pathlib
        from support.machines import become_a_user
        from torchsan.fix import command
        from torchsan.fix.contain import mounts
        def set_up():
            os.chdir({str(project.path)!r})
            for source, target in ("../disk", "data"), ("../disk2", "data/a, b:c"), ("../settings", "settings"):
                mounts.bind(source, target)
            mounts.mount_memory("data/memory")
            pathlib.Path("data/memory/log").write_text("old")
        become_a_user(set_up)
        fix = command.fix
        command.fix = lambda *a, **k: (fix(*a, **k), print(open("data/memory/log").read(), end=""))[0]
    """
    done = fix_and_compare(project, "train.py")
    assert_is_proved(done)
    assert done.stdout.endswith("\nold")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files to another user")
def test_a_folder_shared_with_other_users_takes_writes(project):
    project.write("train.py", "for name in 'runs/log', 'runs/new', '../shared/team/log':\n    open(name, 'a')\n", LOST)
    for name in ("runs/log", "../shared/team/log"):
        project.write(name, "old")
    for name in (".", "train.py", "runs", "runs/log", "../shared", "../shared/team", "../shared/team/log"):
        os.chown(project.path / name, 12345, 12345)
        os.chmod(project.path / name, 0o777)
    project.contain_by("overlay as a user")
    assert_is_proved(fix_and_compare(project, "train.py"))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files to another user")
def test_a_containers_root_can_use_the_files_of_other_users(project):
    project.write("train.py", "assert open('runs/log', 'r+').read() == 'old'\nopen('runs/new', 'w')\n", LOST)
    project.write("runs/log", "old")
    for name in ("runs", "runs/log"):
        os.chown(project.path / name, 12345, 12345)
        os.chmod(project.path / name, 0o700)
    project.contain_by("overlay")
    project.prelude = "from support.machines import lose_the_right_to_mount; lose_the_right_to_mount()"
    assert_is_proved(fix_and_compare(project, "train.py"))


@pytest.mark.exhaustive
def test_writes_go_to_memory_if_the_temporary_folder_is_itself_an_overlay(project, tmp_path_factory):
    project.write("train.py", "open('log', 'w')")
    layers = [str(tmp_path_factory.mktemp(name)) for name in ("lower", "upper", "work", "tmp")]
    project.contain_by("overlay")
    project.variables["TMPDIR"] = layers[-1]
    project.prelude = f"""if True:
        from support.machines import become_a_user, skip
        from torchsan.fix.contain.mounts import mount_overlay
        def set_up():
            try:
                mount_overlay(*{layers!r}, "userxattr,volatile")
            except OSError as error:
                skip(error)
        become_a_user(set_up)
    """
    done = fix_and_compare(project, "train.py")
    assert (done.returncode, "go to memory" in done.stderr) == (0, True), done.stderr


@pytest.mark.parametrize("way", OVERLAYS)
def test_shared_memory_and_a_servers_socket_are_found_under_overlays(project, way, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "s")
    name = f"/dev/shm/torchsan-test-{os.urandom(6).hex()}"
    project.write("train.py", f"import socket\nsocket.socket(socket.AF_UNIX).connect({path!r})\nopen({name!r}, 'w')")
    project.contain_by(way)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()
        done = project.fix("train.py")
    assert (done.returncode, os.path.exists(name)) == (0, False), done.stderr


@pytest.mark.parametrize("way", ["overlay", "landlock"])
def test_inherited_descriptors_do_not_lead_to_real_files(project, way):
    project.write(
        "train.py",
        """
        import contextlib, os
        os.write(50, b"new")
        with contextlib.suppress(OSError):
            os.unlink("log", dir_fd=51)
        assert os.read(52, 9) == b"old"
        """,
        LOST,
    )
    project.write("log", "old")
    project.contain_by(way)
    project.prelude += f"""\nif True:
        import os
        for number, name, flags in (50, "log", os.O_WRONLY), (51, "", os.O_RDONLY), (52, "log", os.O_RDONLY):
            os.dup2(os.open(os.path.join({str(project.path)!r}, name), flags), number)
    """
    assert_is_proved(fix_and_compare(project, "train.py"))


def test_without_namespaces_the_next_way_is_chosen_but_a_forced_way_is_never_replaced(project):
    if not is_offered("landlock"):
        pytest.skip("no Landlock")
    project.write("train.py", "open('log', 'w')")
    project.prelude = "from support.machines import *; become_a_user(forbid_namespaces)"
    project.variables["TORCHSAN_CONTAINMENT"] = ""
    assert "Landlock denies it writes elsewhere" in fix_and_compare(project, "train.py").stderr
    project.variables["TORCHSAN_CONTAINMENT"] = "overlay"
    done = project.python("fix", "train.py")
    assert (done.returncode, "run 1" in done.stderr) == (2, False)
    assert "TORCHSAN_CONTAINMENT=overlay does not work here: unshare: " in done.stderr


def test_a_run_that_cannot_be_contained_is_not_made(project):
    project.write("train.py", "open('log', 'w')")
    project.contain_by("overlay")
    project.prelude = """if True:
        from torchsan.fix.contain import overlay, scratch
        prepare = overlay.Overlay.prepare
        def spoil(way, sources):
            prepare(way, sources)
            if os.path.exists(way.exchange + "/run"):
                scratch.remove(way.scratch.folder + "/layers")
        import os
        overlay.Overlay.prepare = spoil
    """
    done = fix_and_compare(project, "train.py")
    assert done.returncode == 2
    assert "the program was not run, since its writes could not be contained" in done.stderr


STARTS_A_DAEMON = """
import os, subprocess
daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
with open(os.environ["TRITON_CACHE_DIR"] + "/pids", "a") as file:
    file.write(f"{os.getpid()} {daemon.pid} ")
"""


def is_alive(process):
    return Path("/proc", process).exists()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, only the process group is ended")
@pytest.mark.parametrize("way", ["overlay", "copy"])
def test_no_process_and_no_scratch_outlives_a_run(project, way):
    project.write("train.py", STARTS_A_DAEMON, "os.makedirs('a/b')\nos.chmod('a', 0)")
    (scratch := project.path.with_name("scratch")).mkdir()
    project.contain_by(way)
    project.variables |= {"TRITON_CACHE_DIR": str(project.path.with_name("cache")), "TMPDIR": str(scratch)}
    project.fix("train.py")
    assert [is_alive(each) for each in project.read("../cache/pids").split()] == [False, False]
    assert os.listdir(scratch) == []


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("sleep"), reason="it looks in /proc")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_killed_it_leaves_no_trace(project, tmp_path, number):
    (scratch := tmp_path / "scratch").mkdir()
    project.write("train.py", LOST, STARTS_A_DAEMON, "daemon.wait()")
    before, note = project.files(), tmp_path / "cache" / "pids"
    command = [sys.executable, "-m", "torchsan", "fix", "--write", "train.py"]
    environment = os.environ | {"TMPDIR": str(scratch), "TRITON_CACHE_DIR": str(note.parent)}
    environment["TORCHINDUCTOR_CACHE_DIR"] = str(note.parent)
    with subprocess.Popen(command, cwd=project.path, env=environment, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (note.exists() and note.read_text()):
            time.sleep(0.05)
        process.send_signal(number)
    deadline = time.monotonic() + 120
    while number == signal.SIGKILL and os.listdir(scratch) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert process.returncode == (128 + number if number == signal.SIGTERM else -number)
    assert (project.files(), os.listdir(scratch)) == (before, [])
    assert [is_alive(each) for each in note.read_text().split()] == [False, False]
