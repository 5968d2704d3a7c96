"""Runs `torchsan ...` or a plain script for each line of standard input, in a fork that has torch imported already."""

import json
import os
import runpy
import sys
import tempfile
import traceback

import torch._dynamo  # noqa: F401

import torchsan.fix.loop
import torchsan.fix.trial.probes
from torchsan import cli
from torchsan.source import paths
from torchsan.trace import tracer


def serve(folder, words, out, err, stdin, variables, prelude):
    os.dup2(os.open(stdin, os.O_RDONLY), 0)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    os.environ.update(variables)
    tempfile.tempdir = None
    for number, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    exec(prelude, {})
    os.chdir(folder)
    paths.START = sys.path[0] = folder
    if words[0] == "fix":
        return cli.main(words)
    sys.argv = words
    runpy.run_path(words[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    import torchsan.checks.session  # noqa: F401

    sys.path.insert(1, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))  # for `support`
    sys.dont_write_bytecode = True
    tracer.current()
    for line in sys.stdin:
        if (process := os.fork()) == 0:
            status = 1
            try:
                status = serve(*json.loads(line))
            except BaseException:
                traceback.print_exc()
            finally:
                sys.stdout.flush()
                os._exit(status)
        print(os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]), flush=True)
