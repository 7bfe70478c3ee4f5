"""Finds code that carries over to CuPy in name, but would fail or give other results there.

Types are unknown here, so the checks on statements go by their shape and can miss or over-report.
"""

import ast
from collections.abc import Iterator

from adgen.backends.cupy import names
from adgen.retarget.bindings import Use, package_of
from adgen.retarget.result import Note
from adgen.retarget.text import SourceText

Finding = tuple[ast.expr | ast.stmt, str]
Function = ast.FunctionDef | ast.AsyncFunctionDef

HOST_ONLY_PACKAGES = ("h5py", "matplotlib", "numba", "pandas", "sklearn")
REDUCTIONS = ("sum", "prod", "mean", "max", "min", "amax", "amin", "std", "var", "dot", "vdot", "norm")
TAKE_ONLY_ARRAYS = {f"numpy.{name}" for name in (*REDUCTIONS, "cumsum", "outer", "matmul", "sort", "argmax")}
GENERATOR_MAKERS = ("numpy.random.default_rng", "numpy.random.Generator")
MISSING_ARRAY_ATTRIBUTES = ("ctypes", "getfield", "setfield", "setflags")


def find_hazards(tree: ast.Module, uses: list[Use], text: SourceText) -> list[Note]:
    if not uses:
        return []
    finder = _Finder(tree, uses, text)
    findings = [finding for node in ast.walk(tree) for finding in finder.check(node)]
    return [text.note(finder.offset(node), message) for node, message in findings]


class _Finder:
    def __init__(self, tree: ast.Module, uses: list[Use], text: SourceText) -> None:
        self.text = text
        self.dotted_at = {use.offset: use.dotted for use in uses}
        self.generators = {"rng"}
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign) and self.called(node.value) in GENERATOR_MAKERS:
                self.generators.update(_spelling(target) for target in node.targets)
            elif isinstance(node, ast.arg) and self.meaning(node.annotation) in GENERATOR_MAKERS:
                self.generators.add(node.arg)
        self.generators.discard("")

    def offset(self, node: ast.expr | ast.stmt) -> int:
        return self.text.offset_of_ast_position(node.lineno, node.col_offset)

    def meaning(self, node: ast.expr | None) -> str:
        """The NumPy or SciPy name that a whole dotted expression stands for, or ""."""
        while isinstance(node, ast.Attribute):
            node = node.value
        return self.dotted_at.get(self.offset(node), "") if isinstance(node, ast.Name) else ""

    def called(self, node: ast.expr) -> str:
        return self.meaning(node.func) if isinstance(node, ast.Call) else ""

    def check(self, node: ast.AST) -> Iterator[Finding]:
        if isinstance(node, ast.Module | Function):
            yield from self._check_scope(node)
        elif isinstance(node, ast.Call):
            if dotted := self.called(node):
                yield from _check_function_call(node, dotted)
            elif isinstance(node.func, ast.Attribute):
                yield from self._check_method_call(node, node.func)
        elif isinstance(node, ast.Attribute) and node.attr in MISSING_ARRAY_ATTRIBUTES:
            if not self.meaning(node):
                yield node, f"CuPy arrays have no .{node.attr}"
        elif isinstance(node, ast.Import | ast.ImportFrom):
            modules = [a.name for a in node.names] if isinstance(node, ast.Import) else [node.module or ""]
            for package in set(map(package_of, modules)).intersection(HOST_ONLY_PACKAGES):
                yield node, f"{package} expects host arrays; pass it cupy.asnumpy(array)"

    def _check_method_call(self, call: ast.Call, method: ast.Attribute) -> Iterator[Finding]:
        if _spelling(method.value) in self.generators or self.called(method.value) in GENERATOR_MAKERS:
            if names.counterpart(f"numpy.random.Generator.{method.attr}") is None:
                yield call, f"CuPy's random Generator has no .{method.attr}()"
        else:
            for keyword in names.missing_keywords(f"numpy.ndarray.{method.attr}", _keywords(call)):
                yield call, f".{method.attr}() of a CuPy array does not take {keyword}="

    def _check_scope(self, scope: ast.Module | Function) -> Iterator[Finding]:
        nodes = list(_own_nodes(scope))
        stores = [n for n in nodes if isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store)]
        last_store = {_array(store): store.lineno for store in sorted(stores, key=lambda s: s.lineno)}
        updated = {_spelling(node.target) for node in nodes if isinstance(node, ast.AugAssign)} - {""}
        pairs = [pair for node in nodes if isinstance(node, ast.Assign) for pair in _assigned_pairs(node)]
        arrays = {_spelling(target) for target, value in pairs if self._makes_index_array(value)} - {""}
        sums = {_spelling(target) for target, value in pairs if self._is_reduction(value)} - {""}

        for target, value in pairs:
            kept, source = _spelling(target), _spelling(value)
            if _is_element(value) and (array := _array(value)):
                is_swap = isinstance(target, ast.Subscript) and any(
                    store.lineno == target.lineno and store is not target and _array(store) == array
                    for store in stores
                )
                if is_swap or kept in updated or (kept and last_store.get(array, 0) >= value.lineno):
                    yield value, f"in CuPy an element of `{array}` is a live view, not a copy; add .copy()"
            elif _is_slice(target) and _is_slice(value) and _array(target) == _array(value) != "":
                yield target, "CuPy does not check these slices for overlap; add .copy() on the right"
            elif kept and source in sums and updated & {kept, source}:
                yield value, f"in CuPy `{source}` is a 0-d array, so an in-place update changes both names"
            if isinstance(target, ast.Subscript) and any(
                isinstance(index, ast.List) or _spelling(index) in arrays for index in _indices(target)
            ):
                yield (
                    target,
                    "in CuPy a repeated index keeps any one value, and one out of range wraps around",
                )

    def _makes_index_array(self, node: ast.expr) -> bool:
        dotted = self.called(node)
        return dotted in ("numpy.array", "numpy.asarray", "numpy.repeat", "numpy.random.randint")

    def _is_reduction(self, node: ast.expr) -> bool:
        if not isinstance(node, ast.Call):
            return False
        method = node.func.attr if isinstance(node.func, ast.Attribute) else ""
        return (self.called(node).rpartition(".")[2] or method) in REDUCTIONS


def _check_function_call(call: ast.Call, dotted: str) -> Iterator[Finding]:
    device_name = names.counterpart(dotted)
    if device_name is None:
        return
    for keyword in names.missing_keywords(dotted, _keywords(call)):
        yield call, f"{device_name} does not take {keyword}="
    unpacks = any(isinstance(a, ast.Starred) for a in call.args) or any(not k.arg for k in call.keywords)
    if not unpacks:
        for parameter in names.missing_arguments(dotted, len(call.args), _keywords(call)):
            yield call, f"{device_name} has no default for `{parameter}`"
    if difference := names.silent_difference(dotted):
        yield call, f"{device_name} {difference}"

    takes_all = dotted in names.UFUNCS or dotted in ("numpy.dot", "numpy.outer", "numpy.linalg.solve")
    if takes_all or dotted in TAKE_ONLY_ARRAYS or dotted == "numpy.linalg.norm":
        for argument in call.args if takes_all else call.args[:1]:
            if isinstance(argument, ast.List | ast.Tuple | ast.ListComp):
                yield argument, f"{device_name} does not take a Python sequence; wrap it in cupy.asarray"
    if dotted in ("numpy.array", "numpy.asarray") and call.args and _mixes_elements_and_numbers(call.args[0]):
        yield call, f"{device_name} cannot mix array elements with numbers; stack them as arrays"


def _mixes_elements_and_numbers(node: ast.expr) -> bool:
    if not isinstance(node, ast.List | ast.Tuple):
        return False
    has_number = any(isinstance(item, ast.Constant) for item in node.elts)
    has_element = any(isinstance(part, ast.Subscript) for part in ast.walk(node))
    return (has_number and has_element) or any(map(_mixes_elements_and_numbers, node.elts))


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        node = pending.pop()
        if not isinstance(node, Function):
            yield node
            pending.extend(ast.iter_child_nodes(node))


def _assigned_pairs(assignment: ast.Assign) -> Iterator[tuple[ast.expr, ast.expr]]:
    for target in assignment.targets:
        if isinstance(target, ast.Tuple) and isinstance(assignment.value, ast.Tuple):
            yield from zip(target.elts, assignment.value.elts, strict=False)
        else:
            yield target, assignment.value


def _keywords(call: ast.Call) -> list[str]:
    return [keyword.arg for keyword in call.keywords if keyword.arg]


def _spelling(node: ast.expr) -> str:
    """A name with its attributes, such as `self.x`. Empty for anything more complex."""
    if isinstance(node, ast.Attribute) and (owner := _spelling(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _array(node: ast.expr) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return _spelling(node)


def _indices(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _is_slice(node: ast.expr) -> bool:
    return isinstance(node, ast.Subscript) and any(isinstance(index, ast.Slice) for index in _indices(node))


def _is_element(node: ast.expr) -> bool:
    if not isinstance(node, ast.Subscript) or _is_slice(node):
        return False
    return not any(isinstance(i, ast.Constant) and not isinstance(i.value, int) for i in _indices(node))
