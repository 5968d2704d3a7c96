"""Builds the native library, once for each source, PyTorch and compiler."""

import hashlib
import os
import runpy
import shutil
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path

SOURCES = Path(__file__).with_name("native")
CACHE = Path(__file__).with_name("build")
# The library uses PyTorch's private headers, so only with this version is a failed build a fault of its own.
PINNED_TORCH = "2.13.0"


class Unavailable(Exception):
    """The stand-in cannot work here, for the reason given."""


class BuildError(Exception):
    """The stand-in should have compiled, and did not."""


def build():
    """The path of the library. This does not import torch."""
    if sys.platform != "linux":
        raise Unavailable("the stand-in CUDA device needs Linux")
    torch = Path(PathFinder.find_spec("torch").origin).parent
    about = runpy.run_path(str(torch / "version.py"))
    if any(about.get(backend) for backend in ("cuda", "hip", "xpu")):
        raise Unavailable(f"the stand-in CUDA device needs a CPU-only build of torch, not {about['__version__']}")
    compiler = shutil.which(os.environ.get("CXX") or "c++")
    if compiler is None:
        raise Unavailable("the stand-in CUDA device needs a C++ compiler")

    command = [compiler, "-std=c++20", "-O0", "-w", "-shared", "-fPIC", "simcuda.cpp", f"-I{torch}/include"]
    command += [f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-lc10", "-ltorch_cpu"]
    compiler_version = subprocess.run([compiler, "--version"], capture_output=True).stdout
    sources = [each.read_bytes() for each in sorted(SOURCES.iterdir())]
    key = repr((sources, about["__version__"], about["git_version"], compiler_version, command))
    library = CACHE / f"simcuda-{hashlib.sha256(key.encode()).hexdigest()[:16]}.so"
    if not library.exists() and (errors := _compile(command, library)) is not None:
        if about["__version__"].partition("+")[0] == PINNED_TORCH:
            raise BuildError(f"the stand-in CUDA device did not compile:\n{errors[-4000:]}")
        raise Unavailable(f"the stand-in CUDA device does not compile against torch {about['__version__']}")
    return library


def _compile(command, library):
    """The compiler's messages if it failed, else None."""
    import fcntl  # not on Windows

    CACHE.mkdir(exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if library.exists():  # another process built it meanwhile
            return None
        unfinished = library.with_suffix(".tmp")
        done = subprocess.run([*command, "-o", unfinished], cwd=SOURCES, capture_output=True, text=True)
        if done.returncode:
            return done.stderr
        unfinished.replace(library)
        return None
