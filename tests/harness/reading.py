"""The generated code of a derivative that is known to be right."""

import adgen
from harness.verification import verify


def checked_source(function, wrt, **arguments):
    """The gradient's own text, without the helpers, once the derivatives have been verified."""
    verify(function, arguments, wrt)
    definitions = adgen.source(adgen.grad(function, wrt), **arguments).split("\n\n\n")
    return next(text for text in definitions if text.startswith(f"def {function.__name__}_b"))
