"""The command: `python -m ecosystem`."""

import argparse
import math
import os
import sys
import textwrap
from collections import Counter
from pathlib import Path

from ecosystem.libraries import Library, load_libraries
from ecosystem.reviewed import Entry, differences, load_entries, save_entries
from ecosystem.runs import Job, Run, Unfinished, run_check, run_tests

REVIEWED = Path(__file__).with_name("reviewed.toml")


def main() -> int:
    options = parse_arguments()
    reviewed = load_entries(REVIEWED)
    failures: Counter[str] = Counter()
    for library in options.libraries:
        for command in ("check", "tests") if library.pytest else ("check",):
            if options.only not in (None, command):
                continue
            expected = [entry for entry in reviewed if (entry.release, entry.command) == (library.release, command)]
            print(f"{library.release} {command}: ", end="", flush=True)
            try:
                run = run_command(library, command, expected, options)
            except Unfinished as error:
                print(f"did not finish: {error}")
                failures["unfinished"] += 1
                continue
            changes = differences(expected, run.seen)
            show(run, changes)
            failures.update([reason for reason, _ in changes] + ["error"] * len(run.errors))
            if options.accept and (new := [entry for reason, entry in changes if reason == "new"]):
                save_entries(REVIEWED, {*load_entries(REVIEWED), *new})
    print(f"failed: {tally(failures)}" if failures else "all is as reviewed")
    return 1 if failures else 0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m ecosystem", description="Compare what torchsan says about public libraries with reviewed.toml."
    )
    parser.add_argument("names", nargs="*", metavar="LIBRARY", help="names from libraries.toml (default: all)")
    parser.add_argument("--only", choices=("check", "tests"), help="run one of the two")
    parser.add_argument("--scale", type=float, default=1, help="multiply the size of each sample of tests by this")
    parser.add_argument("--seed", type=int, default=0, help="choose another sample")
    parser.add_argument("--accept", action="store_true", help="add what is new to reviewed.toml, as unreviewed")
    parser.add_argument(
        "--cache",
        type=lambda text: Path(text).resolve(),
        default=os.environ.get("ECOSYSTEM_CACHE") or str(Path(__file__).parents[1] / ".ecosystem-cache"),
        help="the folder for the libraries and the logs (default: $ECOSYSTEM_CACHE, or .ecosystem-cache)",
    )
    options = parser.parse_args()
    libraries = load_libraries()
    known = sorted({library.name for library in libraries})
    if unknown := set(options.names).difference(known):
        parser.error(f"no library {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    options.libraries = [library for library in libraries if library.name in (options.names or known)]
    if options.only == "tests" and not any(library.pytest for library in options.libraries):
        parser.error("none of these libraries has tests to run")
    return options


def run_command(library: Library, command: str, expected: list[Entry], options: argparse.Namespace) -> Run:
    if command == "check":
        return run_check(library, options.cache)
    named = sorted({entry.test for entry in expected})
    job = Job(math.ceil(library.sample * options.scale), options.seed, named, library.seconds)
    return run_tests(library, options.cache, job)


def show(run: Run, changes: list[tuple[str, Entry]]) -> None:
    hints = sum(entry.hint for entry in run.seen)
    tests = f"; tests: {tally(run.outcomes)}" if run.outcomes else ""
    print(f"findings {len(run.seen) - hints}, hints {hints}{tests}")
    for reason, entry in changes:
        details = [entry.test, entry.why, run.seen.get(entry)]
        print(f"  {reason}: {entry}", textwrap.indent("\n".join(filter(None, details)), "    "), sep="\n")
    for error in run.errors:
        print(textwrap.indent(f"error: {error}", "  "))


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.most_common())


if __name__ == "__main__":
    sys.exit(main())
