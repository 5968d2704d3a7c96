"""The kind that CONTRIBUTING.md shows needs its one folder, and nothing else."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROGRAM = "import torch\n\nx = torch.ones(2)\nx.copy_(x)\nprint(x + 1)\n"


def test_a_new_kind_is_found_by_every_command(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=shutil.ignore_patterns("*.nb?"))
    files = dict(re.findall(r"(?s)```py\n# (src/\S+)\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text()))
    [folder] = {Path(name).parent for name in files}
    (tmp_path / folder).mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    project = tmp_path / "project"
    project.mkdir()
    (project / "program.py").write_text(PROGRAM)

    def torchsan(*words):
        variables = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
        command = [sys.executable, "-m", "torchsan", *words]
        return subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True, check=False)

    assert "self-copy" in torchsan("explain").stdout
    for command in "run", "check":
        done = torchsan(command, "--format=json", "--output=report.json", "program.py")
        findings = json.loads((project / "report.json").read_text())["findings"]
        said = [(each["kind"], each["location"]["line"], each["message"], each["help"]) for each in findings]
        assert said == [("self-copy", 4, "this copies a tensor onto itself", ["remove the copy: `pass`"])], done.stderr
    done = torchsan("fix", "--write", "program.py")
    assert (project / "program.py").read_text() == PROGRAM.replace("x.copy_(x)\n", ""), done.stderr
