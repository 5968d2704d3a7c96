"""A contained program must see what it would see on the real disk, and leave that disk as it was."""

import pytest
from support.machines import WAYS, sampled

HEAD = """
import glob, gzip, io, json, os, pathlib, shutil, sqlite3, tarfile, tempfile, zipfile
import numpy as np
import torch, torch.package

def attempt(action, *args):
    try:
        action(*args)
    except OSError as error:
        print(type(error).__name__)

"""
# The listing leaves the run as the text of its error.
TAIL = """
seen = sorted((os.path.join(top, name), os.path.getsize(os.path.join(top, name)) if name.endswith("txt") else 0)
              for top, folders, names in os.walk(".") for name in folders + names)
sys.stdout = sys.__stdout__
raise ValueError(said.getvalue().split(), seen)
"""

ACTIONS = {
    "files": """
        open("notes.txt", "a").write("more")
        print(open("notes.txt").read())
        with open("runs/a/log.txt", "r+") as file:
            file.write("X")
        print(pathlib.Path("runs/a/log.txt").read_text())
        with io.FileIO("runs/b.txt", "r+") as file:
            file.truncate(1)
        os.utime("runs/b.txt", (0, 0))
        print(os.stat("runs/b.txt").st_mtime)
        os.chmod("runs/b.txt", 0o600)
        os.close(os.open("new.txt", os.O_CREAT | os.O_WRONLY))
        pathlib.Path("touched.txt").touch()
        attempt(open, "notes.txt", "x")
        attempt(open, "nowhere/file.txt", "w")
        os.remove("notes.txt")
        attempt(open, "notes.txt")
        attempt(os.remove, "notes.txt")
        open("notes.txt", "a").write("anew")
        with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
            file.write("whole")
        os.replace(file.name, "runs/b.txt")
        with tempfile.NamedTemporaryFile("w", delete=False) as file:
            file.write("from afar")
        os.replace(file.name, "moved.txt")
        os.link("moved.txt", "runs/linked.txt")
        print(sorted(glob.glob("**/*.txt", recursive=True)))
    """,
    "folders": """
        attempt(os.mkdir, "runs")
        attempt(os.rmdir, "runs")
        shutil.copytree("runs", "backup")
        os.remove("alias.txt")
        os.rename("runs", "older")
        print(os.path.exists("runs/b.txt"), sorted(os.listdir("older")))
        os.makedirs("runs/a")
        print(os.listdir("runs/a"))
        shutil.rmtree("older/a")
        shutil.rmtree("missing", ignore_errors=True)
        home = os.getcwd()
        os.makedirs("outputs/today")
        os.chdir("outputs/today")
        print(os.path.relpath(os.getcwd(), home), open("../../notes.txt").read())
        open("here.txt", "w").write("12345")
        os.chdir(home)
        shutil.move("notes.txt", "outputs")
    """,
    "links": """
        os.symlink(os.path.abspath("notes.txt"), "latest.txt")
        open("latest.txt", "a").write("through")
        print(open("notes.txt").read(), os.path.islink("latest.txt"))
        os.symlink("runs", "current")
        print(open("current/b.txt").read())
        open("current/b.txt", "w").write("by the folder's link")
        open("alias.txt", "a").write("by an old link")
        print(open("runs/a/log.txt").read())
    """,
    "libraries": """
        layer = torch.nn.Linear(2, 2)
        torch.save(layer.state_dict(), "notes.txt")
        print(list(torch.load("notes.txt", mmap=True)))
        os.rename("notes.txt", "weights.pt")
        if hasattr(torch.jit, "save"):  # newer releases have dropped it
            torch.jit.save(torch.jit.script(layer), "runs/b.txt")
            print(type(torch.jit.load("runs/b.txt")).__name__)
        os.remove("runs/b.txt")
        import safetensors.torch
        safetensors.torch.save_file(layer.state_dict(), "model.safetensors")
        print(sorted(safetensors.torch.load_file("model.safetensors")))
        with torch.package.PackageExporter("model.package") as package:
            package.save_text("notes", "a.txt", "text")
        with torch.profiler.profile() as profile:
            layer(torch.ones(2))
        profile.export_chrome_trace("trace.json")
        np.save("array.npy", np.ones(2))
        np.ones(2).tofile("raw.txt")
        np.savetxt("table.txt", np.load("array.npy"))
        with gzip.open("log.gz", "wt") as file, tarfile.open("all.tar", "w") as tar, zipfile.ZipFile("all.zip", "w"):
            tar.add("runs")
        with sqlite3.connect("runs.db") as base:
            base.execute("create table losses (value)")
    """,
}


def prepare(project, actions):
    project.write("train.py", HEAD, "import sys\nsaid = sys.stdout = io.StringIO()", actions, TAIL)
    project.write("notes.txt", "notes")
    project.write("runs/a/log.txt", "log")
    project.write("runs/b.txt", "bee")
    (project.path / "alias.txt").symlink_to("runs/a/log.txt")


@pytest.mark.parametrize("way", sampled(WAYS, "overlay as a user", "landlock 1"))
@pytest.mark.parametrize("name", ACTIONS)
def test_the_program_sees_its_own_writes_and_the_disk_does_not(project, name, way):
    prepare(project, ACTIONS[name])
    project.contain_by(way)
    before = project.files()
    contained = project.fix("train.py").stderr
    assert project.files() == before
    project.prelude = ""
    plain = project.python("train.py").stderr.splitlines()[-1]
    assert plain.startswith("ValueError: (")
    assert f"  {plain}\n" in contained
    assert project.files() != before
