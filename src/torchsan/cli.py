"""The command line. Each command imports what it needs when it is chosen, so that `check` starts at once."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from torchsan import __version__
from torchsan.findings import registry
from torchsan.findings.formats import FORMATS
from torchsan.findings.formats.escape import inert
from torchsan.findings.formats.text import render_fault, wants_color
from torchsan.findings.output import Output, OutputError, emit
from torchsan.findings.settings import Settings, SettingsError
from torchsan.flow import FLOW_FORMATS
from torchsan.source.files import is_notebook

if TYPE_CHECKING:
    from torchsan.runner import Target

USAGE_ERROR = 2

_FLAGS_WITH_VALUE = {"--format", "--output", "--select", "--ignore", "--steps", "--sample", "--choose"}
_PROGRAM = "(SCRIPT | -m MODULE) [ARGS...]"
_MORE_TO_RUN = "       %(prog)s [FLAGS] NOTEBOOK.ipynb\n       %(prog)s [FLAGS] -- COMMAND [ARGS...]"
_PYTHON_FILES = (".py", ".pyw", ".pyc", ".pyz", ".zip", ".ipynb")
_FIX_TAKES_NO_COMMAND = (
    "fix cannot take a command such as {!r}, since it compares runs of one Python process. "
    "Name the script or module that the command starts, or watch all of it with `torchsan run -- COMMAND`"
)
_SAMPLE_WITH_PROTECT = "--sample cannot be used with --protect, which gives right gradients only if it sees every write"
_FLAGS_FIRST = "torchsan's flags come before the script; what follows the script is its own."


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser, commands = _parsers()
    if not words:
        parser.print_help(sys.stderr)
        return USAGE_ERROR
    if words[0] not in commands:
        if not words[0].startswith("-") or words[0] == "-m":
            advice = registry.did_you_mean(words[0], commands)
            if words[0] == "-m" or words[0].endswith(".py"):
                advice = f"did you mean `torchsan run {words[0]}`?"
            parser.error(f"unknown command {words[0]!r}; {advice or 'the commands are ' + ', '.join(commands)}")
        parser.parse_args(words[:1])
    name, command = words[0], commands[words[0]]
    flags, program = _split_at_program(words[1:]) if name in ("run", "fix", "flow") else (words[1:], [])
    follows_dashes = len(flags) + len(program) < len(words[1:])
    options = command.parse_intermixed_args(flags) if "--" not in flags else command.parse_args(flags)
    if name == "run" and options.protect and options.sample is not None:
        command.error(_SAMPLE_WITH_PROTECT)
    try:
        if name in ("fix", "flow", "doctor") and (membership := sys.modules.get("torchsan.run.membership")):
            membership.leave()  # they do their own watching
        if name in ("run", "fix"):
            is_command = name == "run" and follows_dashes and program and _is_command(program[0], if_unsure=True)
            return _run_or_fix(name, options, program if is_command else _target(command, program))
        if name == "flow":
            return _flow(options, _target(command, program))
        if name == "doctor":
            from torchsan.doctor import doctor

            return doctor()
        return _check(options) if name == "check" else _explain(options.kind)
    except (SettingsError, OutputError, registry.UnknownKind) as error:
        return _fail(error)
    except KeyboardInterrupt:
        sys.excepthook = lambda *_: None  # die of the signal, as a shell expects, but without our traceback
        raise


def _run_or_fix(name: str, options: argparse.Namespace, program: Target | list[str]) -> int:
    """The program is Python's to run, or else the words of a command."""
    from torchsan.runner import TargetError

    try:
        if isinstance(program, list):
            scripts = [word for word in program if word.endswith((".py", ".sh")) and os.path.isfile(word)]
            return _run(options, program, _settings(options, scripts[:1]))
        if name == "fix" and not program.is_module and _is_command(program.name, if_unsure=False):
            return _fail(_FIX_TAKES_NO_COMMAND.format(program.name))
        if not is_notebook(program.name):
            program.check()
        settings = _settings(options, [] if program.is_module else [program.name])
        if name == "run":
            return _run(options, program, settings)
        from torchsan.fix.command import fix

        return fix(program, write=options.write, steps=options.steps, settings=settings, chosen=options.choose)
    except TargetError as error:
        return _fail(error)


def _run(options: argparse.Namespace, program: Target | list[str], settings: Settings) -> int:
    from torchsan.run.command import Command, MainWatcher, make_plan

    # Standard output is the program's.
    path = "/dev/stderr" if options.output is None and options.format != "text" else options.output
    output = None if path is None else Output.prepare(options.format, path)
    plan, rank = make_plan(
        settings, protect=options.protect, fail_fast=options.fail_fast, steps=options.steps, sample=options.sample
    )
    if not isinstance(program, list) and (program.is_module or not is_notebook(program.name)):
        return MainWatcher(plan, output, rank).run(program)
    from torchsan.run.supervisor import Supervisor

    if isinstance(program, list):
        return Supervisor(plan, output, rank).run_command(Command(tuple(program)))
    return Supervisor(plan, output, rank).run_notebook(program)


def _flow(options: argparse.Namespace, program: Target) -> int:
    from torchsan.run.flow_command import FlowWatcher
    from torchsan.runner import TargetError

    if not program.is_module and is_notebook(program.name):
        return _fail("flow takes no notebook; in a cell, show the `report.flow` of `with torchsan.watch() as report:`")
    if not program.is_module and _is_command(program.name, if_unsure=False):
        return _fail(f"flow cannot take a command such as {program.name!r}; name the script or module that it starts")
    path = "-" if options.output is None else options.output
    extension = os.path.splitext(path)[1][1:].lower()
    format = options.format or (extension if extension in FLOW_FORMATS else "text")
    if format == "html" and options.output is None and os.isatty(1):
        return _fail("--format html needs a file to go to, such as --output flow.html")
    try:
        program.check()
        return FlowWatcher(options.steps, Output.prepare(format, path)).run(program)
    except TargetError as error:
        return _fail(error)


def _is_command(word: str, *, if_unsure: bool) -> bool:
    """Whether the word names a command, and not something that Python is to run.

    It may be either if it names an executable file by its path, or nothing at all.
    """
    import shutil

    if word.startswith("-m") or word == "-" or word.lower().endswith(_PYTHON_FILES):
        return False
    is_executable, exists = bool(shutil.which(word)), os.path.exists(word)
    return word.endswith(".sh") or (if_unsure if is_executable == exists else is_executable)


def _check(options: argparse.Namespace) -> int:
    from torchsan.lint.command import check

    paths = options.paths or ["."]
    missing = [path for path in paths if not os.path.lexists(path)]
    present = [path for path in paths if path not in missing]
    for path in missing:
        _fail(f"no such file or folder: {path!r}")
    if not present:
        return USAGE_ERROR
    settings = _settings(options, present)
    output = Output.prepare(options.format, "-" if options.output is None else options.output)
    report = check(present, settings)
    for problem in report.problems:
        print(f"torchsan: not checked: {inert(problem)}", file=sys.stderr)
    if options.output is not None or options.format != "text":  # else they are part of the text
        for fault in report.faults:
            print(render_fault(fault), file=sys.stderr)
    output.write(report)
    return USAGE_ERROR if missing else int(bool(report.failures or report.problems))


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
    return settings.overridden(options.select, options.ignore, strict=options.strict)


def _fail(reason: object) -> int:
    print(f"torchsan: error: {inert(str(reason))}", file=sys.stderr)
    return USAGE_ERROR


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
    """An argument parser that suggests the nearest flag for a mistyped one."""

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: -"):
            flag = message.split()[2].partition("=")[0]
            advice = registry.did_you_mean(flag, self._option_string_actions)
            message += f"; {advice}" if advice else ""
        super().error(inert(message))


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(
        prog="torchsan",
        description="Finds, explains and removes PyTorch's in-place, view and copy bugs.",
        epilog="Exit status: the script's own if not 0; else 1 with findings and 0 without; 2 for a usage error.",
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
    flow = command("flow", "show which terms of each loss train which modules", f"[FLAGS] {_PROGRAM}")
    check = command("check", "report the bugs that source alone shows", "[FLAGS] [PATH...]")
    explain = command("explain", "show the manual page of a kind of finding", "[KIND]")
    command("doctor", "show versions and how writes are traced, and test each device", "")

    run.add_argument("--protect", action="store_true", help="let backward see saved tensors as they were when saved")
    run.add_argument("--fail-fast", action="store_true", help="stop at the first finding")
    run.add_argument(
        "--sample", type=_share, metavar="SHARE", help="watch the start, and then about this share of the time, as 0.02"
    )
    fix.add_argument("--write", action="store_true", help="change the files; without it, only show the diff")
    fix.add_argument("--choose", type=_cure, metavar="CURE", help=f"where only you can pick the cure: {_cures()}")
    fix.set_defaults(strict=False)  # it edits no hint
    check.add_argument("paths", nargs="*", metavar="PATH", help="files, notebooks and folders (default: .)")
    explain.add_argument("kind", nargs="?", metavar="KIND", help="leave it out to list the kinds")
    flow.add_argument(
        "--steps", type=_positive, metavar="N", help="watch N backward passes (default: a few steps of each optimizer)"
    )
    flow.add_argument("--format", choices=FLOW_FORMATS, help="a table, data or a diagram (default: by FILE, or text)")
    flow.add_argument("--output", metavar="FILE", help="write it here, and not to standard output")
    for each in (run, fix):
        each.add_argument("--steps", type=_positive, metavar="N", help="stop after N backward passes")
    for each in (run, check):
        each.add_argument("--strict", action="store_true", help="count hints as findings")
        each.add_argument("--format", choices=FORMATS, default="text", help="the report's format (default: text)")
        each.add_argument("--output", metavar="FILE", help="write the report here; - is standard output")
    for each in (run, fix, check):
        each.add_argument("--select", action="append", type=_not_empty, metavar="KIND,...", help="report only these")
        each.add_argument("--ignore", action="append", metavar="KIND,...", help="do not report these")
    return parser, choices.choices


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number of at least 1, not {text!r}")
    return int(text)


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"needs a number above 0 and at most 1, such as 0.02 for 2%, not {text!r}")


def _cures() -> str:
    kinds = (kind for kind in registry.KINDS.values() if kind.choices)
    return "; ".join(f"{' or '.join(kind.choices)} for {kind.name}" for kind in kinds)


def _cure(text: str) -> str:
    names = [name for kind in registry.KINDS.values() for name in kind.choices]
    if text not in names:
        advice = registry.did_you_mean(text, names)
        raise argparse.ArgumentTypeError(f"takes {_cures()}, not {text!r}" + (f"; {advice}" if advice else ""))
    return text


def _not_empty(text: str) -> str:
    if not text.strip(", "):  # an unset shell variable must not switch every check off
        raise argparse.ArgumentTypeError("needs at least one kind")
    return text
