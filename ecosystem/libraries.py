"""The pinned libraries, and their copies in the cache."""

import hashlib
import io
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Library:
    """One release of a public library: a table of `libraries.toml`. Paths start at the top of its source."""

    name: str
    version: str
    sha256: str
    """Of its source distribution."""
    check: list[str] = field(default_factory=lambda: ["."])
    """The paths for `torchsan check`."""
    pytest: list[str] = field(default_factory=list)
    """The arguments that choose its tests. Without any, it is only checked."""
    sample: int = 0
    """How many of those tests to run."""
    seconds: float = 3
    """The CPU time after which a test is stopped."""
    requires: list[str] = field(default_factory=list)
    """All that its tests import beyond torchsan's own environment. Nothing more is installed, so no other torch."""

    @property
    def release(self) -> str:
        return f"{self.name}-{self.version}"


def load_libraries() -> list[Library]:
    tables = tomllib.loads(Path(__file__).with_name("libraries.toml").read_text(encoding="utf-8"))
    return [Library(**table) for table in tables["library"]]


def source_of(library: Library, cache: Path) -> Path:
    """The unpacked source distribution, downloaded if need be. It is never built or installed."""
    source = cache / library.release / "source"
    if not source.exists():
        archive = _download(library)
        source.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=source.parent) as unpacked, tarfile.open(fileobj=archive) as tar:
            tar.extractall(unpacked, filter="data")
            [top] = Path(unpacked).iterdir()
            top.rename(source)
    return source


def requirements_of(library: Library, cache: Path) -> Path:
    """The folder with the library's `requires`, installed if need be. By its name, torchsan takes it as installed."""
    folder = cache / library.release / "site-packages"
    stamp, wanted = folder / "requires.txt", "\n".join(library.requires)
    if wanted and not (stamp.exists() and stamp.read_text() == wanted):
        shutil.rmtree(folder, ignore_errors=True)
        _uv_pip("install", "--no-build", "--target", str(folder), "--requirements", "-", requirements=wanted)
        stamp.write_text(wanted)
    return folder


def _download(library: Library) -> io.BytesIO:
    # A lock file gives the address on the configured index. `pip download` would run the library's build script.
    lock = _uv_pip("compile", "--format", "pylock.toml", "-", requirements=f"{library.name}=={library.version}")
    [package] = tomllib.loads(lock)["packages"]
    with urllib.request.urlopen(package["sdist"]["url"], timeout=120) as response:
        content = response.read()
    if (digest := hashlib.sha256(content).hexdigest()) != library.sha256:
        raise ValueError(f"the source of {library.release} has the SHA-256 {digest}, and not the pinned one")
    return io.BytesIO(content)


def _uv_pip(*arguments: str, requirements: str) -> str:
    command = [sys.executable, "-m", "uv", "pip", *arguments, "--quiet", "--no-deps", "--python", sys.executable]
    return subprocess.run(command, input=requirements, stdout=subprocess.PIPE, text=True, check=True).stdout
