"""The disk cache, where generated modules live as real files for tracebacks, debuggers and Numba.

A file is named by the hash of its own text, so an entry can never be stale.
"""

import collections
import contextlib
import functools
import hashlib
import io
import linecache
import os
import sys
import tempfile
from pathlib import Path
from types import ModuleType

MOST_BYTES = 512 * 2**20


def folder() -> Path:
    if chosen := os.environ.get("ADGEN_CACHE_DIR"):
        return Path(chosen)
    return Path(
        os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache", "adgen"
    )


def write_atomically(path: Path, text: str | bytes, mode: int = 0o600) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".adgen-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(text.encode() if isinstance(text, str) else text)
        os.chmod(temporary, mode)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


def _drop_truncated_kernels(path: Path) -> None:
    """Numba keeps pickles beside a module, and fails in the middle of a call if one was cut short."""
    with contextlib.suppress(OSError):
        pickles = list(path.parent.glob(f"__pycache__/{path.stem}.*.nb[ic]"))
        if not all(map(_is_whole, pickles)):
            for file in pickles:
                file.unlink(missing_ok=True)


def _is_whole(file: Path) -> bool:
    import pickletools  # only kernels need it

    stream = io.BytesIO(file.read_bytes())
    try:
        for _ in range(2 if file.suffix == ".nbi" else 1):  # an index starts with Numba's version
            collections.deque(pickletools.genops(stream), maxlen=0)
    except ValueError:
        return False
    return True


@functools.cache
def _prepare(where: Path) -> None:
    """Makes the folder, private to its user."""
    where.mkdir(mode=0o700, parents=True, exist_ok=True)
    if hasattr(os, "getuid") and (where.stat().st_uid != os.getuid() or where.stat().st_mode & 0o022):
        raise PermissionError(f"others can write to {where}")


@functools.cache
def _trim(where: Path) -> None:
    """Drops the oldest entries, once in each process that adds one."""
    files = [entry for path in (where, where / "__pycache__") if path.is_dir() for entry in os.scandir(path)]
    ours = sorted(
        (entry for entry in files if entry.name.startswith("adgen_")), key=lambda entry: entry.stat().st_mtime
    )
    excess = sum(entry.stat().st_size for entry in ours) - MOST_BYTES
    for entry in ours:
        if excess <= 0:
            break
        excess -= entry.stat().st_size
        Path(entry.path).unlink(missing_ok=True)


def read(name: str) -> bytes | None:
    with contextlib.suppress(OSError, RuntimeError):
        _prepare(folder())
        return (folder() / name).read_bytes()
    return None


def store(name: str, contents: bytes) -> Path | None:
    """Gives the file, or None if there is no usable folder."""
    with contextlib.suppress(OSError, RuntimeError):
        _prepare(folder())
        if read(name) != contents:
            _trim(folder())
            write_atomically(folder() / name, contents)
        return folder() / name
    return None


def load(text: str, stem: str, namespace: dict[str, object], *, on_disk: bool = True) -> ModuleType:
    """Runs a generated module, with some globals given. With no usable cache folder it lives in memory."""
    title = stem.encode("ascii", "ignore").decode()[:40]
    name = f"adgen_{title}_{hashlib.sha256(text.encode()).hexdigest()[:20]}"
    path = store(f"{name}.py", text.encode()) if on_disk else None
    filename = str(path or f"<{name}>")
    if path is None:
        text = text.replace("cache=True", "cache=False")
        linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    module = ModuleType(name)
    vars(module).update(namespace, __file__=filename, __adgen_source__=text)  # anyone may clear `linecache`
    if "@kernel(" in text:
        sys.modules[name] = module  # kernels look it up, to load from their cache and to call back into it
        if path:
            _drop_truncated_kernels(path)
    exec(compile(text, filename, "exec", dont_inherit=True), vars(module))
    return module
