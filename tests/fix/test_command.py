"""`fix` as a user meets it: whole projects, with files to protect and files to change."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
LOST = "import torch\nt = torch.zeros(5, 2)\nt[[2, 4]].copy_(torch.ones(2, 2))\nprint(t.sum().item())\n"
MENDED = LOST.replace(".copy_(torch.ones(2, 2))", " = torch.ones(2, 2)")
OVERWRITTEN = """
import torch
w = torch.ones(3, requires_grad=True)
h = (w * scale).exp()
h += 1
h.sum().backward()
"""


def mend(project, name):
    shutil.copy(EXAMPLES / name, project.path)
    done = project.fix("--write", name)
    assert done.returncode == 0, done.stderr
    assert "import torchsan" not in project.read(name)
    return project.python(name).stdout


def meant(project, name, old, new):
    text = (EXAMPLES / name).read_text()
    assert old in text
    project.write("meant.py", text.replace(old, new))
    return project.python("meant.py").stdout


def test_example_channel_mean(project):
    old, new = "features[:, 1:2] += hint", "features = features + hint * torch.eye(4)[1, :, None, None]"
    assert mend(project, "channel_mean.py") == meant(project, "channel_mean.py", old, new) != ""


def test_example_kernel_fill_trains_the_kernel(project):
    output = mend(project, "kernel_fill.py")
    assert output == meant(project, "kernel_fill.py", "self.planes.data = copy.deepcopy(buffer)", "return buffer")
    losses = [float(line.split()[-1]) for line in output.splitlines()]
    assert losses == sorted(set(losses), reverse=True)
    assert "        return buffer\n" in project.read("kernel_fill.py")


def test_example_swap_columns(project):
    old, new = "torch.index_select(x, 1, [2, 1, 0, 3])", "x[:, [2, 1, 0, 3]]"
    assert mend(project, "swap_columns.py") == meant(project, "swap_columns.py", old, new) != ""


def test_example_lost_write(project):
    assert mend(project, "lost_write.py") == "[0.0, 0.0, 6.0, 0.0, 6.0]\n"


def test_without_write_the_output_is_a_patch_and_nothing_changes(project):
    project.write("my train.py", LOST)
    before = project.files()
    done = project.fix("my train.py")
    assert (done.returncode, project.files()) == (1, before)
    assert done.stderr.index("will run several times") < done.stderr.index("run 1: ") < done.stderr.index("checked: ")
    subprocess.run(["git", "apply"], cwd=project.path, input=done.stdout.encode(), check=True)
    assert project.read("my train.py") == MENDED


def test_a_correct_program_is_run_once(project):
    project.write("train.py", MENDED)
    done = project.fix("--write", "train.py")
    assert (done.returncode, done.stdout, project.read("train.py")) == (0, "", MENDED)
    assert "run 2" not in done.stderr


@pytest.mark.exhaustive
def test_a_project_with_workers_checkpoints_and_logs(project):
    project.write("lib/__init__.py")
    project.write(
        "lib/model.py",
        """
        from torch import nn

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Linear(8, 8), nn.Sigmoid())
                self.drop = nn.Dropout(0.2, inplace=True)
                self.head = nn.Linear(8, 1)

            def forward(self, x):
                return self.head(self.drop(self.body(x)))
        """,
    )
    project.write(
        "lib/data.py",
        """
        import random
        import numpy as np
        import torch

        class Samples(torch.utils.data.Dataset):
            def __init__(self):
                self.rows = np.random.default_rng().normal(size=(8, 4)) + np.random.rand() + random.random()

            def __len__(self):
                return 8

            def __getitem__(self, at):
                row = torch.tensor(self.rows[at], dtype=torch.float32)
                row[[0, 3]].zero_()
                return row
        """,
    )
    project.write(
        "lib/train.py",
        """
        import argparse, logging, os, pathlib, shutil, time
        import torch
        from lib.data import Samples
        from lib.model import Net

        parser = argparse.ArgumentParser()
        parser.add_argument("--epochs", type=int, required=True)
        options = parser.parse_args()
        logging.basicConfig(filename="train.log", level=logging.INFO)
        assert pathlib.Path("out/last.pt").read_text() == "a week of training"
        shutil.rmtree("out")
        os.makedirs("out/epochs")
        net = Net()
        optimizer = torch.optim.Adam(net.parameters())
        for epoch in range(options.epochs):
            for batch in torch.utils.data.DataLoader(Samples(), 4, shuffle=True, num_workers=1):
                optimizer.zero_grad()
                loss = net(batch).square().mean()
                loss.backward()
                optimizer.step()
            print(epoch, loss.item(), time.time())
            logging.info("loss %s", loss.item())
            torch.save(net.state_dict(), "out/next.pt")
            os.replace("out/next.pt", "out/last.pt")
        net.load_state_dict(torch.load("out/last.pt"))
        """,
    )
    project.write("out/last.pt", "a week of training")
    project.write("train.log", "old\n")
    before = project.files()
    done = project.fix("--write", "-m", "lib.train", "--epochs", "2")
    assert done.returncode == 0, done.stderr
    before["lib/model.py"] = before["lib/model.py"].replace(b"0.2, inplace=True", b"0.2, inplace=False")
    before["lib/data.py"] = before["lib/data.py"].replace(b".zero_()", b" = 0")
    assert project.files() == before


@pytest.mark.exhaustive
def test_spawned_workers_run_the_edit_and_are_contained(project):
    project.write(
        "train.py",
        """
        import torch

        class Samples(torch.utils.data.Dataset):
            def __len__(self):
                return 1

            def __getitem__(self, at):
                open("seen.txt", "w").close()
                row = torch.ones(4)
                row[[0, 3]].zero_()
                return row

        if __name__ == "__main__":
            for batch in torch.utils.data.DataLoader(Samples(), num_workers=1, multiprocessing_context="spawn"):
                print(batch.sum())
        """,
    )
    done = project.fix("--write", "train.py")
    assert (done.returncode, list(project.files())) == (0, ["train.py"]), done.stderr
    assert "row[[0, 3]] = 0" in project.read("train.py")


def test_a_program_that_never_repeats_is_not_edited(project):
    project.write("train.py", "import os\nscale = int.from_bytes(os.urandom(6)) / 2**48", OVERWRITTEN)
    before = project.files()
    done = project.fix("--write", "train.py")
    assert (done.returncode, project.files()) == (1, before)
    assert "no edit can be verified: two runs of the same program" in done.stderr


def test_an_installed_package_is_named_and_never_edited(project):
    project.write("site-packages/blocks.py", "def gate(x):\n    y = x.sigmoid()\n    y += 1\n    return y\n")
    project.write(
        "train.py",
        """
        import sys, torch
        sys.path.insert(0, "site-packages")
        import blocks
        blocks.gate(torch.ones(3, requires_grad=True)).sum().backward()
        """,
    )
    before = project.files()
    done = project.fix("--write", "train.py")
    assert (done.returncode, project.files()) == (1, before)
    assert "installed package, at site-packages/blocks.py:3" in done.stderr
    assert "torchsan.protect()" in done.stderr.partition("not edited")[2]


def test_a_printed_clock_that_moves_only_after_the_second_run_stops_no_edit(project):
    clock = """
        import os
        with open(os.environ["TRITON_CACHE_DIR"] + "/ticks", "a+") as file:
            print(file.tell() // 3)
            file.write(".")
    """
    project.write("train.py", LOST, clock)
    project.variables["TRITON_CACHE_DIR"] = str(project.path.with_name("cache"))
    done = project.fix("--write", "train.py")
    assert (done.returncode, "whether its output varies" in done.stderr) == (0, True), done.stderr


@pytest.mark.parametrize("label", ["old", "theta at this time"])
def test_both_readings_are_shown_when_an_alias_sees_the_write(project, label):
    printing = f"print({label!r}, old.numpy(force=True))"
    project.write("train.py", "scale = 2", OVERWRITTEN.replace("h += 1", "old = h\nh += 1"), printing)
    choices = project.fix("--write", "train.py").stderr.partition("not edited")[2]
    assert "+h = (w * scale).exp().clone()" in choices
    assert "+h = h + 1" in choices


def test_steps_end_an_endless_program(project):
    loop = "while True:\n    h = w.exp()\n    h += 1\n    h.sum().backward()\n"
    project.write("train.py", "import torch\nw = torch.ones(3, requires_grad=True)\n", loop)
    done = project.fix("--write", "--steps", "3", "train.py")
    assert done.returncode == 0
    assert "3 gradients" in done.stderr
    assert "h = h + 1" in project.read("train.py")


def test_the_programs_own_failure_is_shown_and_gives_the_status(project):
    project.write("train.py", "scale = 2", OVERWRITTEN, "raise SystemExit(7)")
    done = project.fix("--write", "train.py")
    assert done.returncode == 7
    assert "for a reason of its own" in done.stderr
    assert "h = h + 1" in project.read("train.py")


def test_settings_and_comments_hold_an_edit_back(project):
    project.write("train.py", LOST)
    project.write("quiet.py", LOST.replace("2, 2))", "2, 2))  # torchsan: ignore[lost-write]"))
    before = project.files()
    assert project.fix("--write", "--ignore", "lost-write", "train.py").returncode == 0
    assert project.fix("--write", "quiet.py").returncode == 0
    assert project.files() == before


def test_mode_link_encoding_line_ends_and_comments_are_kept(project):
    text = (
        "# coding: latin-1\r\nimport torch\r\nw = torch.ones(3, requires_grad=True)\r\nif w.sum():\r\n"
        "\tw.sum().backward()\r\n@\t\xe9 = 2 # caf\xe9\r\n"
    )
    old, new = (
        "\tw -= (0.1 *  # r\xe9gl\xe9\r\n\t      w.grad)\r\n",
        "\twith torch.no_grad():\r\n\t\tw -= (0.1 *  # r\xe9gl\xe9\r\n\t\t      w.grad)\r\n",
    )
    real = project.path / "real.py"
    real.write_bytes(text.replace("@", old).encode("latin-1"))
    real.chmod(0o750)
    (project.path / "link.py").symlink_to("real.py")
    assert project.fix("--write", "link.py").returncode == 0
    assert real.read_bytes() == text.replace("@", new).encode("latin-1")
    assert (stat.S_IMODE(real.stat().st_mode), (project.path / "link.py").is_symlink()) == (0o750, True)


@pytest.mark.parametrize("when", ["first run", "later"])
def test_a_file_that_changed_meanwhile_is_refused(project, when):
    project.write("train.py", LOST)
    project.prelude = f"""if True:
        from torchsan.fix.trial_runner import TrialRunner
        run = TrialRunner.run
        def run_and_edit(runner, *args, **options):
            result = run(runner, *args, **options)
            if runner.count == {1 if when == "first run" else 2}:
                with open("train.py", "a") as file:
                    file.write("# mine\\n")
            return result
        TrialRunner.run = run_and_edit
    """
    done = project.fix("--write", "train.py")
    assert done.returncode == (1 if when == "first run" else 2)
    assert "changed since it was read" in done.stderr
    assert project.read("train.py").startswith(LOST)
    assert project.read("train.py").endswith("# mine\n")


def test_variables_set_before_importing_torch_take_effect(project):
    project.write(
        "train.py",
        'import os, sys\nos.environ["MINE"] = "1"\nearly = "torch" in sys.modules\n',
        MENDED,
        "assert not early\n",
    )
    assert project.fix("train.py").returncode == 0


def test_a_wrong_call_gets_one_clear_line(project):
    done = project.fix("-m", "no_such_module")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (2, "torchsan: error: No module named no_such_module")


def test_the_evidence_for_an_unused_result_names_the_program_that_it_was_compared_with(project):
    project.write("train.py", "import torch\nx = torch.arange(4.0)\nx.clamp(0, 1)\nprint(x)\n")
    assert "equal those of the original, with the call made in place" in project.fix("train.py").stderr


def test_hard_links_stay_one_file(project):
    project.write("train.py", LOST)
    os.link(project.path / "train.py", project.path / "twin.py")
    assert project.fix("--write", "train.py").returncode == 0
    assert project.files() == {"train.py": MENDED.encode(), "twin.py": MENDED.encode()}
    assert (project.path / "train.py").samefile(project.path / "twin.py")


@pytest.mark.parametrize("obstacle", ["read-only folder", "full disk"])
def test_if_the_second_file_cannot_be_written_the_first_stays_or_is_named(project, obstacle):
    project.write("train.py", LOST, "import parts.second")
    project.write("parts/second.py", LOST)
    project.prelude = """if True:
        import errno, os
        access, replace = os.access, os.replace
        def fail_for_the_second(source, target):
            if str(target).endswith("second.py"):
                raise OSError(errno.ENOSPC, "no room")
            replace(source, target)
        os.replace = fail_for_the_second
    """
    if obstacle == "read-only folder":  # a mode would not stop root
        project.prelude += """
        os.access = lambda path, mode: access(path, mode) and not (mode == os.W_OK and str(path).endswith("parts"))
        """
    done = project.fix("--write", "train.py")
    is_written = obstacle == "full disk"
    assert (done.returncode, project.read("parts/second.py")) == (2, LOST), done.stderr
    assert project.read("train.py").startswith(MENDED if is_written else LOST)
    assert ("written before that: train.py" in done.stderr) == is_written


@pytest.mark.exhaustive
def test_one_patch_holds_files_of_several_encodings(project):
    files = {
        "train.py": ("# coding: latin-1\nimport gr\xf6\xdfe, marked\n", "latin-1", "\n"),
        "gr\xf6\xdfe.py": ("", "utf-8", "\r\n"),
        "marked.py": ("", "utf-8-sig", "\r\n"),
    }

    def saved(body):
        texts = {name: (head + "# \xe9\n" + body).replace("\n", end) for name, (head, _, end) in files.items()}
        return {name: text.encode(files[name][1]) for name, text in texts.items()}

    for name, data in saved(LOST).items():
        (project.path / name).write_bytes(data)
    project.fix("train.py")
    subprocess.run(["git", "apply", "../out"], cwd=project.path, check=True)
    assert project.files() == saved(MENDED)


@pytest.mark.parametrize(
    "start",
    [
        "x.new(8, 64).zero_()",
        "torch.FloatTensor(8, 64).normal_()",
        "torch.cat([torch.empty_like(x[:4]), x[4:]]).fill_(1)",
        "torch.ones(64).resize_(8, 64).repeat(1, 1).copy_(x)",
        "(torch.cat([x, x.new_empty(8, 64)]) * 2)[:8]",
    ],
)
@pytest.mark.exhaustive
def test_uninitialised_memory_does_not_block_a_proof(project, start):
    project.write(
        "train.py",
        f"""
        import ctypes, os, torch
        layer = torch.nn.Linear(64, 64)
        for _ in range(3):
            x = torch.randn(8, 64)
            for freed in [torch.zeros(8, 64) for _ in range(8)]:
                ctypes.memmove(freed.data_ptr(), bytes(each % 64 for each in os.urandom(2048)), 2048)
            out = layer(x + {start}).relu()
            out += x
            out.sum().backward()
        """,
    )
    done = project.fix("--write", "train.py")
    assert "out = out + x" in project.read("train.py"), done.stderr


def test_a_library_without_bytecode_is_compiled_once_and_costs_no_search_for_each_file(project):
    for number in range(30):
        project.write(f"site-packages/library/part{number}.py", "value = 1\n")
    project.write(
        "train.py",
        LOST,
        """
        import os, sys
        work = []
        sys.addaudithook(lambda event, facts: event == "compile" and "library" in str(facts[1]) and work.append(1))
        sys.setprofile(lambda at, event, _: event == "call" and at.f_code.co_name == "realpath" and work.append(0))
        sys.dont_write_bytecode = False
        sys.path.insert(0, "site-packages")
        for number in range(30):
            __import__(f"library.part{number}")
        sys.setprofile(None)
        with open(os.path.join(os.environ["TRITON_CACHE_DIR"], "work"), "a") as file:
            print(work.count(1), work.count(0), file=file)
        """,
    )
    project.variables["TRITON_CACHE_DIR"] = str(project.path.with_name("cache"))
    project.fix("train.py")
    work = [tuple(map(int, line.split())) for line in project.read("../cache/work").splitlines()]
    assert [compiled for compiled, _ in work] == [30] + [0] * (len(work) - 1) != [30]
    assert max(searches for _, searches in work) < 10


def test_two_cures_that_differ_only_in_what_is_printed_are_left_to_the_author(project):
    program = "import copy, torch\nkept = copy.deepcopy(torch.ones(2, requires_grad=True).exp())\nprint(kept.is_leaf)\n"
    project.write("train.py", program)
    done = project.fix("--write", "train.py")
    assert (done.returncode, project.read("train.py")) == (1, program)
    assert "line 1 of the output differs" in done.stderr
