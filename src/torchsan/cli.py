"""The command line. Each command imports what it needs when it is chosen, so that `check` starts at once."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeVar

from torchsan import __version__
from torchsan.findings import registry
from torchsan.findings.formats import FORMATS
from torchsan.findings.formats.escape import inert
from torchsan.findings.formats.text import render_fault, wants_color
from torchsan.findings.output import Output, OutputError, emit
from torchsan.findings.settings import Settings, SettingsError
from torchsan.source.files import is_notebook

if TYPE_CHECKING:
    from torchsan.run.command import Main
    from torchsan.runner import Target

M = TypeVar("M", bound="Main")

WRONG_CALL = 2

_COMMANDS = ("run", "fix", "check", "explain", "doctor")
_FLAGS_WITH_VALUE = {"--format", "--output", "--select", "--ignore", "--steps"}
_PROGRAM = "(SCRIPT | -m MODULE) [ARGS...]"
_MORE_TO_RUN = "       %(prog)s [FLAGS] NOTEBOOK.ipynb\n       %(prog)s [FLAGS] -- COMMAND [ARGS...]"
_PYTHON_FILES = (".py", ".pyw", ".pyc", ".pyz", ".zip", ".ipynb")
_FIX_TAKES_NO_COMMAND = (
    "fix cannot take a command such as {!r}, since it compares runs of one Python process. "
    "Name the script or module that the command starts, or watch all of it with `torchsan run -- COMMAND`"
)
_FLAGS_FIRST = "torchsan's flags come before the script; what follows the script is its own."


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser, commands = _parsers()
    if not words:
        parser.print_help(sys.stderr)
        return WRONG_CALL
    if words[0] not in commands:
        if not words[0].startswith("-") or words[0] == "-m":
            is_program = words[0] == "-m" or words[0].endswith(".py")
            hint = (
                f"did you mean `torchsan run {words[0]}`?" if is_program else registry.did_you_mean(words[0], commands)
            )
            parser.error(f"unknown command {words[0]!r}; {hint or 'the commands are ' + ', '.join(commands)}")
        parser.parse_args(words[:1])
    name, command = words[0], commands[words[0]]
    flags, program = _split_at_program(words[1:]) if name in ("run", "fix") else (words[1:], [])
    follows_dashes = len(flags) + len(program) < len(words[1:])
    options = command.parse_intermixed_args(flags) if "--" not in flags else command.parse_args(flags)
    try:
        if name == "run" and follows_dashes and program and _is_command(program[0]):
            return _run_command(options, program)
        if name in ("fix", "doctor") and (bootstrap := sys.modules.get("torchsan.run.bootstrap")):
            bootstrap.leave()  # they do their own watching
        if name == "fix" and program and _is_surely_a_command(program[0]):
            return _fail(_FIX_TAKES_NO_COMMAND.format(program[0]))
        if name in ("run", "fix"):
            return _run_or_fix(name, options, _target(command, program))
        if name == "doctor":
            from torchsan.doctor import doctor

            return doctor()
        return _check(options) if name == "check" else _explain(options.kind)
    except (SettingsError, OutputError, registry.UnknownKind) as error:
        return _fail(error)
    except KeyboardInterrupt:
        sys.excepthook = lambda *_: None  # die of the signal, as a shell expects, but without our traceback
        raise


def _run_or_fix(name: str, options: argparse.Namespace, target: Target) -> int:
    from torchsan.runner import TargetError

    try:
        names_notebook = not target.is_module and is_notebook(target.name)
        if not names_notebook:
            target.check()
        settings = _settings(options, [] if target.is_module else [target.name])
        if name == "fix":
            from torchsan.fix.command import fix

            return fix(target, write=options.write, steps=options.steps, settings=settings)
        from torchsan.run.command import Main

        if names_notebook:
            from torchsan.run.supervisor import Supervisor

            return _main_process(Supervisor, options, settings).run_notebook(target)
        return _main_process(Main, options, settings).run(target)
    except TargetError as error:
        return _fail(error)


def _run_command(options: argparse.Namespace, words: list[str]) -> int:
    from torchsan.run.command import Command
    from torchsan.run.supervisor import Supervisor
    from torchsan.runner import TargetError

    scripts = [word for word in words if word.endswith((".py", ".sh")) and os.path.isfile(word)]
    try:
        return _main_process(Supervisor, options, _settings(options, scripts[:1])).run_command(Command(tuple(words)))
    except TargetError as error:
        return _fail(error)


def _main_process(kind: type[M], options: argparse.Namespace, settings: Settings) -> M:
    from torchsan.run.command import make_plan

    # Standard output is the program's.
    path = "/dev/stderr" if options.output is None and options.format != "text" else options.output
    output = None if path is None else Output.prepare(options.format, path)
    plan, rank = make_plan(settings, protect=options.protect, fail_fast=options.fail_fast, steps=options.steps)
    return kind(plan, output, rank)


def _is_command(word: str) -> bool:
    """Whether the first word after `--` names a command, and not something that Python is to run."""
    import shutil

    if word.startswith("-m") or word == "-" or word.lower().endswith(_PYTHON_FILES):
        return False
    if os.path.isdir(word) and not shutil.which(word):
        return False
    return bool(shutil.which(word)) or not os.path.exists(word) or word.endswith(".sh")


def _is_surely_a_command(word: str) -> bool:
    import shutil

    is_found = bool(shutil.which(word)) and not os.path.exists(word)
    return word.endswith(".sh") or (is_found and word not in ("python", "python3"))


def _check(options: argparse.Namespace) -> int:
    from torchsan.lint.command import check

    paths = options.paths or ["."]
    missing = [path for path in paths if not os.path.lexists(path)]
    present = [path for path in paths if path not in missing]
    for path in missing:
        _fail(f"no such file or folder: {path!r}")
    if not present:
        return WRONG_CALL
    settings = _settings(options, present)
    output = Output.prepare(options.format, "-" if options.output is None else options.output)
    report = check(present, settings)
    for problem in report.problems:
        print(f"torchsan: not checked: {inert(problem)}", file=sys.stderr)
    if options.output is not None or options.format != "text":  # else they are part of the text
        for fault in report.faults:
            print(render_fault(fault), file=sys.stderr)
    output.write(report)
    return WRONG_CALL if missing else int(bool(report.findings or report.problems))


def _explain(name: str | None) -> int:
    if name is None:
        text = "".join(f"{kind.name:20}{kind.summary}\n" for kind in registry.KINDS.values())
    else:
        text = registry.lookup(name).page()
    if name is not None and wants_color(sys.stdout):
        from rich.console import Console
        from rich.markdown import Markdown

        console = Console()
        console.print(Markdown(text, code_theme="ansi_dark"), width=min(console.width, 100))
    else:
        with contextlib.suppress(BrokenPipeError):
            emit(text, sys.stdout)
    return 0


def _settings(options: argparse.Namespace, paths: list[str]) -> Settings:
    """The settings nearest to what is run or checked, or failing those, to the working directory."""
    try:
        common = os.path.commonpath([os.path.abspath(path) for path in paths or ["."]])
    except ValueError:  # they lie on several of Windows' drives
        common = "."
    settings = Settings.load(Path(common))
    if settings == Settings():
        settings = Settings.load(Path())
    return settings.overridden(options.select, options.ignore)


def _fail(reason: object) -> int:
    print(f"torchsan: error: {inert(str(reason))}", file=sys.stderr)
    return WRONG_CALL


def _split_at_program(words: list[str]) -> tuple[list[str], list[str]]:
    """Our flags, and the program with its arguments, which argparse must not see: it would drop `--`, or obey `-h`."""
    at = 0
    while at < len(words) and words[at].startswith("-") and words[at] != "-" and not words[at].startswith("-m"):
        if words[at] == "--":
            return words[:at], words[at + 1 :]
        at += 2 if words[at] in _FLAGS_WITH_VALUE else 1
    return words[:at], words[at:]


def _target(command: argparse.ArgumentParser, program: list[str]) -> Target:
    from torchsan.runner import Target

    if not program or program == ["-m"]:
        command.error("name a script, or a module after -m")
    first, *rest = program
    if first == "-m":
        return Target(rest[0], tuple(rest[1:]), is_module=True)
    if first in ("python", "python3") and not os.path.exists(first):
        command.error(f"leave out {first!r}: torchsan runs the script in its own Python")
    return Target(first.removeprefix("-m"), tuple(rest), is_module=first.startswith("-m"))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: -"):
            flag = message.split()[2].partition("=")[0]
            hint = registry.did_you_mean(flag, self._option_string_actions)
            message += f"; {hint}" if hint else ""
        super().error(inert(message))


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(
        prog="torchsan",
        description="Finds, explains and removes PyTorch's in-place, view and copy bugs.",
        epilog="Exit status: the script's own if not 0; else 1 with findings and 0 without; 2 for a wrong call.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"torchsan {__version__}")
    choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True, prog="torchsan")

    def command(name: str, summary: str, usage: str) -> _Parser:
        return choices.add_parser(
            name,
            help=summary,
            description=f"{summary.capitalize()}.",
            usage=f"%(prog)s {usage}",
            epilog=_FLAGS_FIRST if _PROGRAM in usage else None,
            allow_abbrev=False,
        )

    run = command("run", "run a program and report its bugs", f"[FLAGS] {_PROGRAM}\n{_MORE_TO_RUN}")
    fix = command("fix", "find bugs, edit them away, and prove each edit by running again", f"[FLAGS] {_PROGRAM}")
    check = command("check", "report the bugs that source alone shows", "[FLAGS] [PATH...]")
    explain = command("explain", "show the manual page of a kind of finding", "[KIND]")
    doctor = command("doctor", "show versions and how writes are traced, and test each device", "")

    run.add_argument("--protect", action="store_true", help="let backward see saved tensors as they were when saved")
    run.add_argument("--fail-fast", action="store_true", help="stop at the first finding")
    fix.add_argument("--write", action="store_true", help="change the files; without it, only show the diff")
    check.add_argument("paths", nargs="*", metavar="PATH", help="files, notebooks and folders (default: .)")
    explain.add_argument("kind", nargs="?", metavar="KIND", help="leave it out to list the kinds")
    for each in (run, fix):
        each.add_argument("--steps", type=_positive, metavar="N", help="stop after N backward passes")
    for each in (run, check):
        each.add_argument("--format", choices=FORMATS, default="text", help="of the report (default: text)")
        each.add_argument("--output", metavar="FILE", help="write the report here; - is standard output")
    for each in (run, fix, check):
        each.add_argument("--select", action="append", type=_some, metavar="KINDS", help="only these, with commas")
        each.add_argument("--ignore", action="append", metavar="KINDS", help="not these")
    return parser, dict(zip(_COMMANDS, (run, fix, check, explain, doctor), strict=True))


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number of at least 1, not {text!r}")
    return int(text)


def _some(text: str) -> str:
    if not text.strip(", "):  # an unset shell variable must not switch every check off
        raise argparse.ArgumentTypeError("needs at least one kind")
    return text
