"""Registers a plain class as the meaning of one of SciPy's distributions, frozen or not."""

from adgen.rules.registry import Array, composite


def _unfrozen(family: Array, name: str) -> Array:
    def method(x: Array, *args: Array, **kwargs: Array) -> Array:
        return getattr(family(*args, **kwargs), name)(x)

    return method


def stands_for(distribution: Array, family: Array) -> None:
    @composite(distribution)
    def frozen(*args: Array, **kwargs: Array) -> Array:
        return family(*args, **kwargs)

    for name in ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf"):
        if hasattr(family, name):
            composite(getattr(distribution, name))(_unfrozen(family, name))
