"""The view of a live function's derivative."""

from collections.abc import Sequence
from typing import Any

from adgen.errors import DifferentiationError
from adgen.frontend.source import find_source
from adgen.general.instrument import instrumented_source, plain_function
from adgen.specialise import Specialisation
from adgen.viewing.page import fragment
from adgen.viewing.view import STATIC, View, because, excerpts_of, instrumented_origins


def view_of(title: str, function: Any, found: Specialisation) -> View:
    node, source = find_source(plain_function(function))
    if found.source:
        code = found.line_map.without_helpers(found.source)
        origins, form = found.line_map.by_line(code), STATIC
    else:
        code = instrumented_source(function)
        origins = instrumented_origins(source, node, code)
        form = f"general, {because(found.reason)}" if found.reason else "general"
    contexts = (context for line in origins.values() for context in line)
    facts = {"form": [form], **found.facts}
    return View(title, excerpts_of(source, node, contexts), facts, code.rstrip(), origins)


def notebook_html(derivative: Any, compiled: Sequence[Specialisation]) -> str | None:
    """Shows the first of the `compiled`, or the code for any types. Given None, Jupyter shows `repr`."""
    try:
        found = compiled[0] if compiled else derivative.untyped()
        view = view_of(derivative.__doc__, derivative.function, found)
    except DifferentiationError:
        return None
    if not compiled:
        view.facts["types"] = ["any; after a call, this shows the code for the types of its arguments"]
    return fragment(view)
