"""Sparse Jacobians and Hessians of live functions."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from inspect import Parameter
from typing import Any

import numpy as np

from adgen.composing import drivers
from adgen.composing.calls import chosen
from adgen.errors import DifferentiationError, NotStatic
from adgen.general.arrays import fault_here
from adgen.general.composed import Partial
from adgen.general.recording import record_alone
from adgen.request import Request
from adgen.signatures import free_name
from adgen.sparsity.patterns import Pattern, StaticPatterns, recorded_pattern
from adgen.sparsity.planning import Plan, plan
from adgen.specialise import Specialisation
from adgen.structures import leaves_of
from adgen.transforms import Driver, Jacobian

_MOST_PLANS = 4
_LARGE_ARRAY = 4096  # elements, beside which the overhead of a NumPy call is small


class _Structure(Jacobian):
    """Lowers the function for its patterns."""

    def driver(self, seeds: Sequence[Any]) -> Driver:
        return drivers.structure_of, (), (self.mode == "hessian",)

    def _specialise(self, values: Sequence[Any], request: Request) -> Specialisation:
        return super()._specialise(values, replace(request, backend="numpy", optimise=False, keeps_ir=True))

    def find(self, values: tuple[Any, ...]) -> Specialisation:
        return self._find(values)


class _Compressed(Jacobian):
    """Takes the function's arguments in order, and then the seedings of a plan."""

    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        name = free_name("seedings", [parameter.name for parameter in self.parameters])
        self._parameters = [*self.parameters, Parameter(name, Parameter.KEYWORD_ONLY)]
        self.receiver, self.bind = (), lambda *everything: everything

    def driver(self, seeds: Sequence[Any]) -> Driver:
        return drivers.compressed_of, tuple(seeds), (self.mode == "hessian", self.gives_value)


@dataclass
class _Known:
    """The plans for one set of argument types."""

    patterns: StaticPatterns
    plans: deque[tuple[Any, Plan]] = field(default_factory=lambda: deque(maxlen=_MOST_PLANS))


class SparseJacobian(Jacobian):
    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        try:
            import scipy.sparse
        except ImportError:
            raise ImportError("sparse Jacobians and Hessians need SciPy: pip install scipy") from None
        self._csr_array = scipy.sparse.csr_array
        self._structure, self._compressed = _Structure(*options), _Compressed(*options)
        self._known: dict[Any, _Known] = {}  # by the guards of a specialisation
        self._latest: Plan | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values = self.arguments(args, kwargs)
        named = dict(zip((parameter.name for parameter in self.parameters), values, strict=True))
        x = chosen(named, self.request)
        if any(hasattr(leaf, "__cuda_array_interface__") for leaf in leaves_of(x)) or self._backend == "cupy":
            raise DifferentiationError("sparse Jacobians and Hessians run on the host", "Pass NumPy arrays.")
        if any(map(np.iscomplexobj, leaves_of(x))):
            raise DifferentiationError(drivers.NEEDS_REAL)
        widths = [sum(map(np.size, leaves_of(named[name]))) for name in self.request.wrt_names]
        if found := self._static_plan(values):
            value, compressed = self._compressed(*values, found.seedings)
        else:
            f = Partial(self, named)
            inputs, is_hessian = leaves_of(x), self.mode == "hessian"
            result, extras, playback = record_alone(drivers.gradient_function(f) if is_hessian else f, x)
            value = extras if is_hessian else result
            found = self._plan(recorded_pattern(playback), any(map(np.iscomplexobj, leaves_of(result))))
            compressed = drivers.both_compressed(
                inputs, leaves_of(result), playback.forward, playback.backward, found.seedings
            )
        matrix = self._blocks(self._assembled(found, compressed), widths)
        return (value, matrix) if self.gives_value else matrix

    def _static_plan(self, values: tuple[Any, ...]) -> Plan | None:
        structure = self._structure.find(values)
        if structure.derived is None:
            return None
        if (known := self._known.get(structure.applies)) is None:
            names = [parameter.name for parameter in self.parameters]
            known = self._known[structure.applies] = _Known(StaticPatterns(structure.derived, names))
        key = known.patterns.key(values)
        for other, found in list(known.plans):
            if key is not None and key == other:
                return found
        try:
            pattern = known.patterns.find(values)
        except Exception:  # the general form raises it again, after the effects that come before it
            return None
        found = self._plan(pattern, known.patterns.has_complex_result)
        known.plans.appendleft((key, found))
        return found

    def _plan(self, pattern: Pattern, is_complex: bool) -> Plan:
        """A pattern that was found again often turns out the same, and then keeps its colours."""
        latest = self._latest
        if latest is None or is_complex or not latest.is_for(pattern):
            singly = self._backend != "numba" and pattern.array_size >= _LARGE_ARRAY
            latest = self._latest = plan(pattern, "forward" if is_complex else self.mode, singly=singly)
        return latest

    def _assembled(self, found: Plan, compressed: tuple[Any, Any]) -> Any:
        parts = found.entries(*compressed), found.columns.copy(), found.row_starts.copy()
        return self._csr_array(parts, shape=found.shape)

    def _blocks(self, matrix: Any, widths: list[int]) -> Any:
        """One matrix for each `wrt` parameter, or for each pair of them in a Hessian."""
        if isinstance(self.request.wrt, str):
            return matrix
        spans = list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(widths, initial=0))))
        if self.mode != "hessian":
            return tuple(matrix[:, span] for span in spans)
        return tuple(tuple(matrix[rows, columns] for columns in spans) for rows in spans)

    def specialisation(self, /, *args: Any, **kwargs: Any) -> Specialisation:
        values = self.arguments(args, kwargs)
        found = self._static_plan(values)
        return (
            self._compressed.specialisation(*values, found.seedings)
            if found
            else self._structure.find(values)
        )

    def driver(self, seeds: Sequence[Any]) -> Driver:
        raise NotStatic("a sparse matrix is built only at run time")

    def traced(self, trace: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        fault = fault_here("cannot differentiate a sparse Jacobian or Hessian", "Use a dense one there.")
        return trace.run_opaque(self, fault, *args, **kwargs)
