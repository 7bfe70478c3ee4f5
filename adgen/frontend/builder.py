"""Appends typed operations to a block."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from adgen.analysis.inference import result_alias, result_type
from adgen.errors import NotStatic
from adgen.ir.nodes import Alias, Block, Callee, Context, Op, Operand, Var, made_by
from adgen.ir.types import Type

_PARSERS = (float, complex, np.float64, np.float32, np.array, np.asarray)
MOST_OPERATIONS = 400_000  # counting those that are lowered again while types settle


class Builder:
    def __init__(self, block: Block, context: Context | None = None) -> None:
        self.block = block
        self.context = context or Context()
        self.span: ast.expr | ast.stmt | None = None
        self._count = 0

    def emit(self, function: Callee, *args: Operand, **kwargs: Operand) -> Var:
        return self.call(function, args, kwargs)

    def call(self, function: Callee, args: tuple[Operand, ...], kwargs: dict[str, Operand]) -> Var:
        own = result_type(function, args, kwargs)
        reads_text = args and made_by(args[0], str, repr)
        if own.has_dtype("O") or (reads_text and function in _PARSERS):
            raise NotStatic("its numbers pass through text or an array of objects")
        return self.append(function, args, kwargs, [own], result_alias(function, args, kwargs, own)).out

    def perform(self, function: Callee, *args: Operand, **kwargs: Operand) -> None:
        """Appends an operation that has no result."""
        self.append(function, args, kwargs, [])

    def append(
        self,
        function: Callee,
        args: tuple[Operand, ...],
        kwargs: dict[str, Operand],
        types: list[Type],
        alias: Alias = Alias.FRESH,
        unpacks: bool = False,
    ) -> Op:
        self._count += 1
        if self._count > MOST_OPERATIONS:
            raise NotStatic("the function is too large to inline")
        op = Op(function, args, kwargs, [], self.context, alias, unpacks, self.span)
        op.outs = [Var(own, op=op) for own in types]
        self.block.nodes.append(op)
        return op

    def repeat(self, op: Op, args: tuple[Operand, ...], kwargs: dict[str, Operand]) -> Op:
        """The same operation on operands of the same types."""
        return self.append(op.function, args, kwargs, [out.type for out in op.outs], op.alias, op.unpacks)

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    @contextlib.contextmanager
    def using(self, **changes: Any) -> Iterator[None]:
        outer = self.context
        if changes:
            self.context = replace(outer, **changes)
        try:
            yield
        finally:
            self.context = outer
