"""Finds and parses the user's modules."""

import functools
import hashlib
import os
import tokenize
import warnings
from pathlib import Path

from adgen.analysis.traits import in_library
from adgen.errors import DifferentiationError, Location
from adgen.frontend.inputs import LIBRARIES
from adgen.ir.origin import SourceFile
from adgen.modules.bindings import Bindings
from adgen.modules.options import UsageError, error_in, is_generated


def located(error: SyntaxError, path: Path) -> DifferentiationError:
    column = max((error.offset or 1) - 1, 0)
    text = (error.text or "").partition("\n")[0]
    where = Location(str(path), error.lineno or 1, column, column + 1, text, "")
    return DifferentiationError(f"syntax error: {error.msg}", chain=[where])


def require_file(path: Path) -> None:
    if not path.is_file():
        raise UsageError(f"{path}: {'it is a folder' if path.is_dir() else 'no such file'}")


def read_source(path: Path) -> SourceFile:
    require_file(path)
    try:
        with tokenize.open(path) as file, warnings.catch_warnings(action="ignore"):
            source = SourceFile(str(path), file.read())
            compile(source.text, str(path), "exec", dont_inherit=True)  # finds more than the parser does
            assert source.tree
    except SyntaxError as error:
        raise located(error, path) from None
    except (ValueError, LookupError) as error:
        raise error_in(path, f"cannot read it as Python: {error}", "Save it as UTF-8.") from None
    except (RecursionError, MemoryError):
        raise error_in(path, "it is nested too deeply", "Split its longest expression.") from None
    return source


def dotted_name(path: Path) -> str:
    parts = [] if path.stem == "__init__" else [path.stem]
    for folder in Path(os.path.abspath(path)).parents:
        if not (folder / "__init__.py").is_file():
            break
        parts.insert(0, folder.name)
    return ".".join(parts)


class UserModule:
    def __init__(self, name: str, source: SourceFile, is_package: bool) -> None:
        self.name, self.source = name, source
        self.bindings = Bindings(source.tree, package=name if is_package else name.rpartition(".")[0])


class Project:
    """One file, and the modules beside it that it can import."""

    def __init__(self, path: Path, name: str | None) -> None:
        name, is_package = name or dotted_name(path), path.stem == "__init__"
        self.file = path
        self.main = UserModule(name, read_source(path), is_package)
        self.used = {name: self.main}  # the modules on which the generated code depends
        self._modules: dict[str, UserModule | None] = {name: self.main}
        self.root = Path(os.path.normpath(Path(path.parent, *[os.pardir] * (name.count(".") + is_package))))

    def find(self, name: str) -> UserModule | None:
        if name not in self._modules:
            self._modules[name] = None if not name or in_library(name, *LIBRARIES) else self._load(name)
        return self._modules[name]

    def _load(self, name: str) -> UserModule | None:
        stem = self.root.joinpath(*name.split("."))
        for path in (stem / "__init__.py", stem.with_name(stem.name + ".py")):
            if path.is_file():
                is_package = path.stem == "__init__"
                return None if is_generated(path) else UserModule(name, read_source(path), is_package)
        return UserModule(name, SourceFile(str(stem), ""), is_package=True) if stem.is_dir() else None

    @functools.cached_property
    def reachable(self) -> list[UserModule]:
        """The file and all that it imports, at any remove. Any of them could change another's globals."""
        modules = [self.main]
        for module in modules:
            for name in sorted(module.bindings.imported_modules()):
                try:
                    found = self.find(name)
                except (DifferentiationError, OSError):  # then Python cannot import it either
                    continue
                if found and found not in modules:
                    modules.append(found)
        return modules

    def sources_hash(self) -> str:
        texts = [module.source.text for _, module in sorted(self.used.items())]
        return "sha256:" + hashlib.sha256("\0".join(texts).encode()).hexdigest()[:32]
