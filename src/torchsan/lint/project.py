"""The files around those that are checked: where an import leads, and what a file defines. Nothing is ever run."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache

from torchsan.findings.settings import Settings
from torchsan.lint.discovery import find_files
from torchsan.lint.text import CodeText
from torchsan.lint.values import Class
from torchsan.source.files import Source, SourceError, read

Cells = Sequence[tuple[Source, ast.Module]]

KNOWN_LIBRARIES = frozenset({"torch", "torchsan", "numpy", "pytest", *sys.stdlib_module_names})
"""Imports of these are never followed: their names say what they do."""

_ROOT_MARKERS = (".git", "pyproject.toml", "setup.py", "setup.cfg")
_INSTALLED = ("site-packages", "dist-packages")
_USES_TORCH = re.compile(r"\w*torch\w*|lightning|transformers|accelerate|fastai")
_ATTRIBUTE_ASSIGNMENT = re.compile(r"\.(\w+) *=[^=]")
_MOST_KEPT = 1000  # parsed files; a syntax tree is some thirty times as large as its source


class ProjectFile:
    """One Python file or notebook. It is parsed when its tree is first asked for."""

    def __init__(self, sources: Sequence[Source], cells: Cells | None = None) -> None:
        self.path, self.sources, self._cells = sources[0].path, sources, cells
        self._rebound: dict[ast.ClassDef, set[str]] = {}

    @cached_property
    def text(self) -> CodeText:
        return CodeText(self.sources)

    @property
    def cells(self) -> Cells:
        """Those that can be parsed."""
        if self._cells is None:
            self._cells = [(source, tree) for source in self.sources if (tree := _parsed(source))]
        return self._cells

    @cached_property
    def definitions(self) -> dict[str, list[tuple[Source, ast.stmt]]]:
        """The statements that bind each global name. Star imports are under "*"."""
        found: dict[str, list[tuple[Source, ast.stmt]]] = {}
        for source, tree in self.cells:
            for name, statement in _bindings(tree.body):
                found.setdefault(name, []).append((source, statement))
        return found

    def rebound_in(self, cls: Class) -> set[str]:
        """The names of the attributes that the methods of a class assign to, apart from `__init__`."""
        if cls.node not in self._rebound:
            others = (self.text.of(cls.source, each.node) for name, each in cls.methods.items() if name != "__init__")
            self._rebound[cls.node] = {name for text in others for name in _ATTRIBUTE_ASSIGNMENT.findall(text)}
        return self._rebound[cls.node]

    def exports(self, name: str) -> bool:
        """Whether a star import of this file may bring the name."""
        listed = [getattr(statement, "value", None) for _, statement in self.definitions.get("__all__", ())]
        if len(listed) == 1 and isinstance(listed[0], ast.List | ast.Tuple):
            return any(getattr(each, "value", None) == name for each in listed[0].elts)
        return not name.startswith("_")


class Project:
    """Finds and keeps the files that checked files lead to. Its answers depend only on what is on disk."""

    def __init__(self) -> None:
        self.file = lru_cache(_MOST_KEPT)(self._file)
        self.exists, self.is_folder = cache(os.path.isfile), cache(os.path.isdir)
        self._roots, self._texts = cache(self._find_roots), cache(self._read_texts)

    def _file(self, path: str) -> ProjectFile | None:
        try:
            sources = read(path)
        except SourceError:
            return None
        return ProjectFile(sources) if sources else None

    def is_package(self, folder: str) -> bool:
        return self.exists(os.path.join(folder, "__init__.py"))

    def top_package(self, folder: str) -> str | None:
        """The outermost package that holds this folder."""
        top = None
        while self.is_package(folder) and folder != top:
            top, folder = folder, os.path.dirname(folder)
        return top

    def root(self, folder: str) -> str | None:
        """The nearest folder at or above it that is marked as a project's. An installed package has none."""
        while os.path.basename(folder) not in _INSTALLED:
            if any(os.path.exists(os.path.join(folder, marker)) for marker in _ROOT_MARKERS):
                return folder
            if folder == (folder := os.path.dirname(folder)):
                break
        return None

    def _find_roots(self, folder: str, is_script: bool) -> list[str]:
        top, root = self.top_package(folder), self.root(folder)
        roots = [folder] if is_script or not top else []
        if top:
            roots.append(os.path.dirname(top))
        while root and folder != root:
            folder = os.path.dirname(folder)
            if not self.is_package(folder):
                roots.append(folder)
        return [*roots, root, os.path.join(root, "src")] if root else roots

    def start_of(self, name: str, importer: ProjectFile) -> tuple[str, list[str]] | None:
        """The folder from which a dotted name is to be looked up, and its parts. None if it is not the project's."""
        folder, plain = os.path.dirname(importer.path), name.lstrip(".")
        parts = plain.split(".") if plain else []
        if plain != name:
            return os.path.normpath(os.path.join(folder, *[".."] * (len(name) - len(plain) - 1))), parts
        if parts[0] in KNOWN_LIBRARIES:
            return None
        places = [os.path.join(root, parts[0]) for root in self._roots(folder, importer.text.is_script)]
        top = self.top_package(folder)
        places = [each for each in places if each == top or os.path.basename(os.path.dirname(each)) not in _INSTALLED]
        regular = [place for place in places if self.module_at(place)]
        found = regular or [place for place in places if self.is_folder(place)]  # a package without __init__.py
        return (os.path.dirname(found[0]), parts) if found else None

    def module_at(self, place: str) -> str | None:
        """The file of the package or module at this path, which has no extension."""
        return next(filter(self.exists, (os.path.join(place, "__init__.py"), f"{place}.py")), None)

    def module(self, name: str, importer: ProjectFile) -> str | None:
        """The file that `import <name>` reads."""
        start = self.start_of(name, importer)
        return self.module_at(os.path.join(start[0], *start[1])) if start else None

    def uses_torch(self, file: ProjectFile, depth: int = 2) -> bool:
        """Whether it imports PyTorch or a library built on it, itself or through a few files of the project."""
        if any(_USES_TORCH.fullmatch(name.partition(".")[0]) or name.endswith(".torch") for name in file.text.imports):
            return True
        paths = (self.module(name, file) for name in file.text.imports if depth)
        return any((other := self.file(path)) and self.uses_torch(other, depth - 1) for path in paths if path)

    def files_with(self, word: str, near: ProjectFile) -> Iterator[ProjectFile]:
        """The files of its project whose code has this word, beginning with the file itself."""
        folder, pattern = os.path.dirname(near.path), re.compile(rf"\b{word}\b")
        whole = self.root(folder) or self.top_package(folder)
        yield near
        for path, text in self._texts(whole or folder, bool(whole)):
            if word in text and path != near.path and (file := self.file(path)) and pattern.search(file.text.whole):
                yield file

    def _read_texts(self, folder: str, is_deep: bool) -> list[tuple[str, str]]:
        texts = []
        for path in sorted(find_files([folder], Settings(), [], is_deep=is_deep)):
            if file := self._file(path):
                texts.append((path, "\n".join(source.text for source in file.sources)))
        return texts


def _parsed(source: Source) -> ast.Module | None:
    try:
        return source.parse()
    except SourceError:
        return None


def _bindings(body: Sequence[ast.stmt]) -> Iterator[tuple[str, ast.stmt]]:
    for statement in body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield statement.name, statement
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            yield from ((alias.asname or alias.name.partition(".")[0], statement) for alias in statement.names)
        elif isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.For):
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                names = (each for each in ast.walk(target) if isinstance(each, ast.Name))
                yield from ((each.id, statement) for each in names if isinstance(each.ctx, ast.Store))
        if isinstance(statement, ast.If | ast.Try | ast.With | ast.For | ast.While):
            blocks = [getattr(statement, field, []) for field in ("body", "orelse", "finalbody")]
            for block in blocks + [handler.body for handler in getattr(statement, "handlers", ())]:
                yield from _bindings(block)
