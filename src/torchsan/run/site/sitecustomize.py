"""The first code of torchsan's that runs in a Python below `torchsan run`.

A run puts this folder on PYTHONPATH, and `torchsan.pth` puts it on the path again where PYTHONPATH has been
replaced. Any Python may meet it, from 2.7 on, so it uses no newer syntax. It takes itself out of `sys.path` and
`sys.modules`, imports the `sitecustomize` that it has hidden, and then hands over to `bootstrap.py`.
"""

import os
import sys

_self = sys.modules.pop(__name__)  # Python 2 empties a module that nothing refers to
_folder = os.path.dirname(os.path.abspath(__file__))
_run = os.environ.get("TORCHSAN_RUN", "")


def _restore_empty_entry():
    # type: () -> None
    """With a separator at its end, the folder stands for an empty PYTHONPATH.

    If a shell has made `$PYTHONPATH:src` of that, the empty entry would have put the working directory on the path.
    """
    entries = [] if sys.flags.ignore_environment else os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if _folder + os.sep in entries and len(entries) > 1 and os.getcwd() not in sys.path:
        sys.path.insert(max(at for at, entry in enumerate(sys.path) if entry == _folder), os.getcwd())


def _run_is_on():
    # type: () -> bool
    """The variable may outlive the run, and in a shared /tmp anyone could then make a folder of that name."""
    try:
        owner = os.lstat(_run).st_uid
    except OSError:
        return False
    return (os.name == "nt" or owner == os.geteuid()) and os.path.exists(os.path.join(_run, "version"))


def _post(kind, text):
    # type: (str, str) -> None
    """As `registry.post`."""
    path = os.path.join(_run, "messages", str(os.getpid()))
    with open(path, "wb") as file:
        file.write(text if isinstance(text, bytes) else text.encode("utf-8", "replace"))
    os.rename(path, path + "." + kind)


def _has_our_torchsan():
    # type: () -> bool
    loaded = set(sys.modules)
    with open(os.path.join(_run, "version")) as file:
        version = file.read()
    try:
        if sys.hexversion >= 0x030B0000 and __import__("torchsan").__version__ == version:
            __import__("torchsan.run.bootstrap")
            return True
    except (ImportError, AttributeError):
        pass
    for name in set(sys.modules) - loaded:
        if name.partition(".")[0] == "torchsan":
            del sys.modules[name]
    return False


def _hand_over():
    # type: () -> None
    if _has_our_torchsan():
        sys.modules["torchsan.run.bootstrap"].start(_run, _folder)
        return
    _post("gap", sys.executable + " ran unwatched: this version of torchsan is not installed for that Python")
    with open(os.path.join(_run, "processes", str(os.getpid())), "w") as file:
        file.write("unwatchable 0")


def _guarded(step):
    # type: (object) -> None
    try:
        step()  # type: ignore[operator]
    except Exception:
        try:
            if _run_is_on():
                _post("fault", __import__("traceback").format_exc())
        except Exception:  # the run is over, or its folder is full; the main process can tell
            pass


_guarded(_restore_empty_entry)
sys.path[:] = [_entry for _entry in sys.path if os.path.normcase(_entry) != os.path.normcase(_folder)]
sys.path_importer_cache.pop(_folder, None)
try:
    __import__(__name__)  # if there is none, `site` expects this very ImportError
finally:
    if _run_is_on():
        _guarded(_hand_over)
