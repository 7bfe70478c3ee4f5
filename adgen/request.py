"""What is asked of the compiler."""

import functools
from dataclasses import dataclass
from typing import Literal

from adgen.errors import DifferentiationError

# A gradient is an adjoint whose seed is 1. A pullback is an adjoint split in two, for the general form.
# Plain code is compiled as it stands, with whatever derivatives it calls.
Mode = Literal["tangent", "adjoint", "gradient", "pullback", "plain"]


@dataclass(frozen=True)
class Request:
    mode: Mode
    wrt: str | tuple[str, ...]
    seeds: tuple[str, ...] = ()  # the names of the seed parameters
    out: str | tuple[str, ...] | None = None
    has_aux: bool = False
    backend: str = "numpy"
    optimise: bool = True
    is_step: bool = False  # for the general form, whose own seeds need no check
    on_device: tuple[str, ...] = ()  # the scalar parameters of a step that are given as 0-d CuPy arrays
    is_nested: bool = False  # its code will be differentiated in turn
    may_give_up: bool = False  # in a rare case, since its caller can start again in the general form
    fixes_rows: bool = False  # its kernels may be compiled for the lengths of the inputs' short rows
    keeps_ir: bool = False  # its specialisations hold on to their IR
    find_nan: bool = False  # it raises if the derivative is not finite, and says where that began

    def __post_init__(self) -> None:
        if self.find_nan and self.backend == "cupy":
            raise DifferentiationError("the NaN finder does not run on CuPy", "Use NumPy while you search.")

    @property
    def takes_shortcuts(self) -> bool:
        """Whether its code may use `runtime.shortcuts`, which have no derivative rules."""
        return self.backend == "numpy" and self.optimise and not (self.is_nested or self.find_nan)

    @functools.cached_property
    def wrt_names(self) -> tuple[str, ...]:
        return (self.wrt,) if isinstance(self.wrt, str) else self.wrt
