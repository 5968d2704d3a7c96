"""Where the process of a trial starts: in a fork, or by `python -m torchsan.fix.trial.main FOLDER`."""

import atexit
import os
import signal
import sys
import tempfile
import traceback
from typing import NoReturn

from torchsan.fix.trial.notebook import run_in_kernel
from torchsan.fix.trial.record import TrialSpec
from torchsan.fix.trial.watcher import TrialWatcher


def run_trial(spec: TrialSpec) -> NoReturn:
    """Run the program in this process, which is contained already, leave a record in the trial's folder, and exit."""
    try:
        atexit._clear()  # they are the parent's
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        tempfile.tempdir = None  # TMPDIR may have changed
        os.chdir(spec.start)
        if spec.notebook:
            run_in_kernel(spec)
        TrialWatcher(spec).run_script()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


if __name__ == "__main__":
    run_trial(TrialSpec.load(sys.argv[1]))
