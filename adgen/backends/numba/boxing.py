"""Quicker conversions of arrays at a kernel's edges. Generated modules copy these definitions by name."""

# Numba's classes have no types.
# mypy: allow-subclassing-any

from typing import Any

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir as llvm_ir
from numba.core import cgutils
from numba.core.pythonapi import PythonAPI


def link_array_class() -> str:
    llvm.add_symbol("adgen_ndarray", id(np.ndarray))
    return "adgen_ndarray"


ARRAY_CLASS = link_array_class()


class Boxing(PythonAPI):
    def call_runtime(self, name: str, result_type: Any, *args: Any) -> Any:
        signature = llvm_ir.FunctionType(result_type, [arg.type for arg in args])
        return self.builder.call(self._get_function(signature, name), args)

    def nrt_adapt_ndarray_to_python(self, array_type: Any, array: Any, dtype: Any) -> Any:
        """Numba's own unpickles the class `ndarray` for each array, by a call into Python."""
        address = self.builder.bitcast(cgutils.alloca_once_value(self.builder, array), self.voidptr)
        flags = map(cgutils.int32_t, (array_type.ndim, int(array_type.mutable)))
        args = address, self.get_c_object(ARRAY_CLASS), *flags, dtype
        return self.call_runtime("NRT_adapt_ndarray_to_python_acqref", self.pyobj, *args)


class Borrowing(Boxing):
    def nrt_adapt_ndarray_from_python(self, array: Any, address: Any) -> Any:
        """The caller keeps an argument alive, so nothing is allocated to own it."""
        return self.call_runtime("numba_adapt_ndarray", cgutils.int32_t, array, address)
