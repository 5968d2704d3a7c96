"""The manual's examples run, and its links lead somewhere, and its tables are true."""

import inspect
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.corpus import BAD_PROGRAMS
from support.programs import plain

import torchsan
from torchsan.findings.registry import KINDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples_in(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "example.py"
    script.write_text("\n".join(examples_in(page)))
    assert runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], target


def test_the_readme_shows_the_real_report():
    shown = re.search(r"^error\[.*?(?=^```)", (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE)[0]
    command = [sys.executable, "-m", "torchsan", "run", "examples/channel_mean.py"]
    assert shown in subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stderr


def test_the_table_of_kinds_is_the_one_that_the_kinds_give(request):
    page = ROOT / "docs" / "kinds.md"
    rows = [
        f"| [{kind.name}](../src/torchsan/kinds/{kind.folder.name}/page.md) | {kind.severity} | {kind.summary} "
        f"| {kind.in_pytorch} | {kind.reported_at} |\n"
        for kind in KINDS.values()
    ]
    text = page.read_text()
    before, after = re.split(r"(?m)(?:^\| \[.*\n)+", text)
    if request.config.getoption("--update-reports"):
        page.write_text(text := before + "".join(rows) + after)
    assert text == before + "".join(rows) + after


QUOTED_ERRORS = re.findall(r"(?m)^\| `([^`]*)` \|.*\| \[(.*?)\]", (ROOT / "docs" / "troubleshooting.md").read_text())


@pytest.mark.parametrize(("message", "kind"), QUOTED_ERRORS)
def test_pytorch_raises_each_quoted_error_for_a_bug_of_that_kind(message, kind):
    errors = (plain(each.source).error or "" for each in BAD_PROGRAMS if each.kind == kind)
    assert any(message in error for error in errors)


def test_the_reference_has_every_public_name_with_its_parameters():
    page = (ROOT / "docs" / "api.md").read_text()
    first_cells = " ".join(re.findall(r"(?m)^\| (.*?) \|", page))
    documented = dict(re.findall(r"`([\w.]+)\((.*?)\)`", first_cells))
    assert documented.keys() == set(torchsan.__all__) - {"nn"} | {f"nn.{name}" for name in torchsan.nn.__all__}
    for name, parameters in documented.items():
        if parameters not in ("...", ""):
            real, shown = pkgutil.resolve_name(f"torchsan:{name}"), eval(f"lambda {parameters}: 0", {"torch": torch})
            assert parameters_of(real) == parameters_of(shown), name


def parameters_of(function):
    return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]


def test_the_architecture_page_names_real_files():
    source = ROOT / "src" / "torchsan"
    files = [*source.rglob("*.py"), *(ROOT / "tests").rglob("*.py")]
    paths = {each.as_posix() for each in files} | {f"{each.parent.as_posix()}/" for each in files}
    named = re.findall(r"`([a-z_/]+(?:\.py|/))`", (ROOT / "docs" / "architecture.md").read_text())
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []
    assert {f"{each.parent.name}/" for each in source.glob("*/__init__.py")} <= set(named)
