"""Takes the first pass out of a loop that turns a number into an array, so that a kernel can have the rest.

total = 0.0                     (give up unless n > 0)
for i in range(n):              total = 0.0 + rows[0]
    total += rows[i]            for i in range(1, n):
                                    total += rows[i]
"""

import operator
from collections.abc import Callable, Iterable

from adgen.errors import NotStatic
from adgen.frontend.growing import Bounds, Growing
from adgen.frontend.values import Cell, Value
from adgen.ir.nodes import Operand, Var, type_of, variables


class _BecomesArray(NotStatic):
    pass


class Peeling(Growing):
    fuses = False  # the backend joins array operations into loops of its own
    _may_peel = False  # the loop that is being lowered

    def loop(
        self, bounds: Bounds, body: Callable[[Operand], object], running: Cell, assigned: Iterable[Cell] = ()
    ) -> None:
        outer, self._may_peel = self._may_peel, self._seldom_skips(bounds)
        try:
            with self.attempt():
                super().loop(bounds, body, running, assigned)
        except _BecomesArray:
            self._may_peel = False
            self._peel(bounds, body, running, assigned)
        finally:
            self._may_peel = outer

    def after_trial(self, changes: dict[Cell, Value], started: int, may_break: bool) -> None:
        if not self._may_peel or may_break:
            return
        for cell, final in changes.items():
            is_array = isinstance(final, Var) and final.type.is_known and bool(final.type.dims)
            if is_array and cell.born < started and type_of(cell.value).is_scalar:
                raise _BecomesArray("a number becomes an array")

    def _seldom_skips(self, bounds: Bounds) -> bool:
        """An inner loop such as `range(i)` makes no pass at some point of nearly every call."""
        if not (self.fuses and self.may_give_up) or self.internal:
            return False
        if bounds is None:
            return not self.runtime_depth
        is_fixed = not self.runtime_depth or all(map(self._is_fixed, variables(bounds)))
        return is_fixed and type(bounds[2]) is int and bounds[2] != 0

    def _is_fixed(self, var: Var) -> bool:
        return all(map(self._is_fixed, var.op.operands())) if var.op else var in self.inputs.paths

    def _peel(
        self, bounds: Bounds, body: Callable[[Operand], object], running: Cell, assigned: Iterable[Cell]
    ) -> None:
        if bounds is None:
            if running.value is not True:
                self.give_up_if(self.builder.emit(operator.not_, running.value))
            body(0)
        else:
            start, stop, step = bounds
            self.give_up_if(self.binary(operator.ge if step > 0 else operator.le, start, stop))
            body(start)
            bounds = self.binary(operator.add, start, step), stop, step
        if running.value is not False:
            super().loop(bounds, body, running, assigned)
