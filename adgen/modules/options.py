"""What to generate, and the header in which a generated module records it."""

import dataclasses
import difflib
import itertools
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from adgen.errors import DifferentiationError, Location
from adgen.rules.originals import SIGNATURE

FORMAT = 1


class UsageError(Exception):
    """The options name something that does not exist, or are malformed."""


@dataclass(frozen=True)
class Options:
    mode: Literal["adjoint", "tangent", "jacobian", "hessian"]
    file: Path
    functions: tuple[str, ...] = ()  # none means every public one
    wrt: tuple[str, ...] = ()
    out: tuple[str, ...] = ()
    backend: str | None = None
    types: tuple[str, ...] = ()  # each is `name=type`
    example: str | None = None
    module: str | None = None
    find_nan: bool = False
    vector: bool = False
    sparse: bool = False
    has_aux: bool = False


def unknown_name(what: str, name: str, known: Iterable[str]) -> UsageError:
    known = list(known)
    close = difflib.get_close_matches(name, known, 1)
    hint = f"Did you mean `{close[0]}`?" if close else f"It has: {', '.join(known) or 'none'}."
    return UsageError(f"{what} `{name}`. {hint}")


def error_in(path: Path, cause: str, remedy: str = "") -> DifferentiationError:
    """An error about a file as a whole."""
    return DifferentiationError(cause, remedy, [Location(str(path), 1, 0, 0, "", "")])


def header(options: Options, folder: Path, sources_hash: str) -> str:
    """The comment that starts a module in `folder`. JSON keeps each value on its line, whatever it holds."""
    file = Path(os.path.relpath(options.file.resolve(), folder.resolve())).as_posix()
    fields = {"format": FORMAT, **dataclasses.asdict(options), "file": file, "sources": sources_hash}
    lines = [f"# {name}: {json.dumps(value)}" for name, value in fields.items() if value]
    return "\n".join([f"{SIGNATURE} Do not edit: change the source, then run `adgen refresh`.", "#", *lines])


def is_generated(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


def recorded_options(path: Path) -> Options:
    """The options in the header of a generated module."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")[2:]
    pairs = [line[2:].partition(": ") for line in itertools.takewhile(lambda text: text[:2] == "# ", lines)]
    try:
        fields = {name: json.loads(value) for name, _, value in pairs}
        if fields.pop("format") > FORMAT:
            raise error_in(path, "a newer adgen generated this module", "Upgrade adgen.")
        del fields["sources"]
        source = os.path.relpath(path.resolve().parent / fields.pop("file"))
        fields = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
        options = Options(file=Path(source), **fields)
        if options.mode not in ("adjoint", "tangent", "jacobian", "hessian"):
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise error_in(path, "its header is damaged", "Generate it again.") from None
    return options
