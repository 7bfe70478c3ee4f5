"""Where the subcommands' results and messages go."""

import os
import sys
from pathlib import Path

from adgen.cache import write_atomically

DONE, REFUSED, BAD_USAGE = 0, 1, 2
STANDARD_OUTPUT = Path("-")


def report(message: str) -> None:
    print(message, file=sys.stderr)


def write(path: Path, content: bytes) -> None:
    """Replaces a file all at once, or prints."""
    if path != STANDARD_OUTPUT:
        _replace(path, content)
        report(f"wrote {path}")
    elif hasattr(sys.stdout, "buffer"):  # source code has its own encoding, whatever the terminal's is
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
    else:
        sys.stdout.write(content.decode(errors="replace"))


def _replace(path: Path, content: bytes) -> None:
    os.umask(mask := os.umask(0o077))
    mode = path.stat().st_mode & 0o777 if path.exists() else 0o666 & ~mask
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        write_atomically(path.resolve(), content, mode)
    except OSError as error:
        error.filename = str(path)  # not the temporary file's
        raise
