"""`scipy.stats`: the distributions with no rule are followed through SciPy's own code.

Each parses its arguments with functions that it makes by `exec`, and which so have no source.
"""

from types import SimpleNamespace
from typing import Any

from adgen.general.calls import CallTrace
from adgen.general.hooks import LIBRARY_HOOKS, NO_MODULE, Hook

_PARSERS = ("_parse_args", "_parse_args_rvs", "_parse_args_stats")


def _parse(trace: CallTrace, parser: Any, distribution: Any, /, *args: Any, **kwargs: Any) -> Any:
    """They only sort the arguments, and for a draw pass them on to one method."""
    traced = SimpleNamespace(_argcheck_rvs=trace.callee(distribution._argcheck_rvs))
    return parser(traced, *args, **kwargs)


def _hook_for(function: Any) -> Hook | None:
    return _parse if function.__name__ in _PARSERS else None


LIBRARY_HOOKS[NO_MODULE] = _hook_for
