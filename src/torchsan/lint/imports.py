"""Follows an imported name to the function or class that the project defines under it."""

import ast
import os
import re
from collections.abc import Sequence

from torchsan.lint.project import KNOWN_LIBRARIES, Project, ProjectFile
from torchsan.lint.text import FREEZES
from torchsan.lint.values import Class, Frame, Function, Imported, Value, Variables
from torchsan.source.files import Source
from torchsan.syntax.code import LazyCodes

_MOST_STARS = 24  # a file with more gathers a whole library, all of which would have to be parsed
_MOST_FILES = 200  # that one checked file leads to
_STAR_IMPORT = re.compile(r"import\s*\*")
_OTHER_FLOATS = re.compile(r"\.(?:b?float16|float64|half|double|autocast|set_default_\w+|(?:Half|Double)Tensor)\b")
_OTHER_DEVICES = re.compile(r"\.(?:(?:cuda|xpu|mps|set_default_device)\b|to\((?!torch\.[fbhil]))|device[=(]")
_SETS_INPLACE = re.compile(r"(\w*)\.inplace\s*=[^=]")


class Importer:
    """The files that one checked file has led to, and what their global names stand for.

    The top level of an imported file is not followed: only its functions, classes, imports and aliases of these are
    known, and only where one statement defines the name. Each checked file has its own, so none depends on another.
    """

    def __init__(self, project: Project, checked: ProjectFile) -> None:
        self.project, self.files, self.codes = project, {checked.path: checked}, LazyCodes(checked.cells)
        self.one_precision = self.one_device = True  # no code that is followed asks for another
        self.sets_inplace = False  # some code changes `inplace` on layers after they are made
        self._entered: set[str] = set()
        self._frames: dict[str, Frame] = {}
        self._globals: dict[tuple[str, str], Value | None] = {}
        self._resolved: dict[tuple[str, str], Value] = {}
        self._note_settings(checked)

    def text_of(self, definition: Function | Class) -> str:
        return self.files[definition.source.path].text.of(definition.source, definition.node)

    def may_freeze(self, function: Function) -> bool:
        return FREEZES.search(self.text_of(function)) is not None

    def resolve(self, value: Value) -> Value:
        """The function, class or library name behind an imported name. Anything else stays as it is."""
        if not isinstance(value, Imported) or not value.importer or value.name.partition(".")[0] in KNOWN_LIBRARIES:
            return value
        key = value.importer, value.name
        if key not in self._resolved:
            self._resolved[key] = value  # for imports that go in a circle
            self._resolved[key] = self._follow(value) or value
        return self._resolved[key]

    def global_name(self, path: str, name: str) -> Value | None:
        """What this name stands for in a file that has been reached, if it is code."""
        if (path, name) not in self._globals:
            self._globals[path, name] = None
            self._globals[path, name] = self._define(self.files[path], name)
        return self._globals[path, name]

    def _follow(self, value: Imported) -> Value | None:
        importer = self.files[value.importer]
        start = self.project.start_of(value.name, importer)
        if start is None:
            return None
        place, parts = start
        top = self.project.top_package(os.path.dirname(importer.path))
        if top and os.path.basename(top) in ("torch", "numpy") and value.name.startswith("."):  # it is being checked
            return Imported(".".join([*os.path.relpath(place, os.path.dirname(top)).split(os.sep), *parts]))
        if parts and not value.name.startswith("."):
            place, parts = os.path.join(place, parts[0]), parts[1:]
        # The last part may be a submodule too, but then what the package binds under that name comes first.
        while len(parts) > 1 and self._is_module(os.path.join(place, parts[0])):
            place, parts = os.path.join(place, parts[0]), parts[1:]
        path = self.project.module_at(place)
        found = self.global_name(path, parts[0]) if parts and path and self._reach(path) else None
        if isinstance(found, Imported):
            name = ".".join([found.name, *parts[1:]])
            return self.resolve(Imported(name, found.importer)) if name.count(".") < 30 else None
        return found if len(parts) == 1 else None

    def _is_module(self, place: str) -> bool:
        return bool(self.project.module_at(place)) or self.project.is_folder(place)

    def _reach(self, path: str) -> bool:
        if path not in self.files and len(self.files) < _MOST_FILES and (file := self.project.file(path)):
            self.files[path] = file
            self.codes.add(file.cells)
        return path in self.files

    def _define(self, file: ProjectFile, name: str) -> Value | None:
        definitions = file.definitions.get(name)
        if not definitions:
            return self._from_star(file, name)
        source, statement = definitions[-1]
        if all(isinstance(each, ast.Import | ast.ImportFrom) for _, each in definitions):
            meanings = {value.name: value for _, each in definitions for value in _imported_as(each, name, file.path)}
            return meanings.popitem()[1] if len(meanings) == 1 else None
        if len(definitions) > 1:
            return None
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            return Function(statement, source, self._frame(file, source), name)
        if isinstance(statement, ast.ClassDef):
            bases = [self.resolve(self._dotted(file, base) or Value()) for base in statement.bases]
            return describe_class(statement, self._frame(file, source), bases)
        if isinstance(statement, ast.Assign) and all(isinstance(each, ast.Name) for each in statement.targets):
            return self._dotted(file, statement.value)
        return None

    def _from_star(self, file: ProjectFile, name: str) -> Value | None:
        stars = file.definitions.get("*", [])
        for _, statement in reversed(stars if len(stars) <= _MOST_STARS else []):
            assert isinstance(statement, ast.ImportFrom)
            path = self.project.module("." * statement.level + (statement.module or ""), file)
            other = self.project.file(path) if path else None
            if not other or not any(name in each.text or _STAR_IMPORT.search(each.text) for each in other.sources):
                continue  # which saves parsing it
            if path and self._reach(path) and self.files[path].exports(name):
                found = self.global_name(path, name)
                if found or name in self.files[path].definitions:
                    return found
        return None

    def _dotted(self, file: ProjectFile, node: ast.expr) -> Value | None:
        if isinstance(node, ast.Attribute):
            owner = self._dotted(file, node.value)
            return owner.member(node.attr) if isinstance(owner, Imported) else None
        return self.global_name(file.path, node.id) if isinstance(node, ast.Name) else None

    def _frame(self, file: ProjectFile, source: Source) -> Frame:
        if file.path not in self._frames:
            self._frames[file.path] = Frame(source, [tree for _, tree in file.cells], Variables(), is_imported=True)
        return self._frames[file.path]

    def enter(self, function: Function) -> None:
        """The function is about to be followed, so what its file does to devices and dtypes counts from now on."""
        if function.source.path not in self._entered:
            self._note_settings(self.files[function.source.path])

    def _note_settings(self, file: ProjectFile) -> None:
        self._entered.add(file.path)
        text = file.text.whole
        self.one_precision = self.one_precision and not _OTHER_FLOATS.search(text)
        self.one_device = self.one_device and not _OTHER_DEVICES.search(text)
        if ".inplace" in text:
            self.sets_inplace |= any(f"def __init__({owner}," not in text for owner in _SETS_INPLACE.findall(text))


def imported_by(statement: ast.Import | ast.ImportFrom, alias: ast.alias, path: str) -> tuple[str, Imported]:
    """The name that one part of an import statement binds in the file at `path`, and its value."""
    first = alias.name.partition(".")[0]
    if isinstance(statement, ast.Import):
        return alias.asname or first, Imported(alias.name if alias.asname else first, path)
    module = f"{statement.module}." if statement.module else ""
    return alias.asname or first, Imported("." * statement.level + module + alias.name, path)


def _imported_as(statement: ast.stmt, name: str, path: str) -> list[Imported]:
    assert isinstance(statement, ast.Import | ast.ImportFrom)
    aliases = [alias for alias in statement.names if (alias.asname or alias.name.partition(".")[0]) == name]
    return [imported_by(statement, alias, path)[1] for alias in aliases]


def describe_class(node: ast.ClassDef, frame: Frame, bases: Sequence[Value]) -> Class:
    cls = Class(node, frame.source, list(bases))
    for member in node.body:
        if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef):
            cls.methods[member.name] = Function(member, cls.source, frame, f"{node.name}.{member.name}", cls)
    return cls
