"""Plain classes as the meaning of SciPy's objects, such as distributions, frozen or not."""

from adgen.rules.registry import Array, composite

_FUNCTIONS = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")
_ONLY_WHEN_FROZEN = ("dist", "cov_object", "allow_singular")


def _attribute_of(source: Array, name: str) -> property:
    return property(lambda self: getattr(source(self), name))


def delegate(stand_in: type, source: Array, names: Array) -> None:
    """Reads these attributes of an instance from `source(instance)`."""
    for name in names:
        setattr(stand_in, name, _attribute_of(source, name))


def _unfrozen(family: Array, name: str) -> Array:
    def method(x: Array, *args: Array, **kwargs: Array) -> Array:
        return getattr(family(*args, **kwargs), name)(x)

    return method


def stands_for(distribution: Array, family: Array, also: tuple[str, ...] = ()) -> None:
    """What `family` lacks, beyond its functions and the attributes in `also`, is left to SciPy's own code."""
    # A frozen distribution of one variable reads its arguments at each call, and so sees changes to them.
    rereads = hasattr(distribution, "freeze")

    class Frozen:
        def __init__(self, args: Array, kwds: Array) -> None:
            self.args, self.kwds = args, kwds
            self.prepared = None if rereads else family(*args, **kwds)

    def ours(self: Frozen) -> Array:
        return family(*self.args, **self.kwds) if rereads else self.prepared

    def original(self: Frozen) -> Array:
        return type(distribution).__call__(distribution, *self.args, **self.kwds)

    @composite(distribution)
    def frozen(*args: Array, **kwargs: Array) -> Array:
        return Frozen(args, kwargs)

    functions = [name for name in _FUNCTIONS if hasattr(family, name)]
    delegate(Frozen, original, [name for name in (*dir(distribution), *_ONLY_WHEN_FROZEN) if name[0] != "_"])
    delegate(Frozen, ours, [*functions, *also])
    for name in functions:
        composite(getattr(distribution, name))(_unfrozen(family, name))
