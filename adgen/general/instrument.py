"""Rewrites a function so that every operation that could touch a number goes through a trace.

y = self.W @ x[1:]      y = ad.binary("matmul", ad.attribute(self, "W"), ad.item(x, ad.slice(1, None, None)))

Control flow, scoping and exceptions stay Python's own. The code keeps the user's file name and positions,
so a traceback shows the user's lines. Nested functions are left alone, and rewritten when they are called.
"""

import __future__

import ast
from types import CellType, CodeType, FunctionType
from typing import Any

from adgen.frontend import syntax
from adgen.frontend.directives import directives_in
from adgen.frontend.expressions import OPERATOR_NAMES
from adgen.frontend.source import FunctionNode, NoSource, find_source
from adgen.general.ways_out import WayOut, ways_out
from adgen.ir.directives import Checkpoint, Directive
from adgen.ir.origin import SourceFile

HOOK = "_ad_"
_LONGEST_CHAIN = 30
_SEE_THEIR_CALLER = ("super", "locals", "globals", "vars", "dir")
_PLAIN_PATTERNS = ast.MatchValue | ast.MatchSingleton | ast.MatchAs | ast.MatchOr
Pattern = tuple[Any, ...] | None  # the nesting of an assignment's targets; "*" marks a starred one


def _hook(name: str, *args: ast.expr | str | Pattern, at: ast.AST) -> ast.expr:
    operands = [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args]  # type: ignore[arg-type]
    function = ast.Attribute(ast.Name(HOOK, ast.Load()), name, ast.Load())
    call = ast.copy_location(ast.Call(function, operands, []), at)
    for part in (function, function.value, *operands):
        if not hasattr(part, "lineno"):
            ast.copy_location(part, at)
    return call


def _pattern(target: ast.expr) -> Any:
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(_pattern, target.elts))
    return "*" if isinstance(target, ast.Starred) else None


def _method(name: str, method: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name(name, ast.Load()), method, ast.Load()), list(args), [])


def _names_in(loop: ast.stmt) -> ast.expr:
    """A function that refers to the same variables, some of which may still be unbound, and attributes."""
    names = sorted({node.id for node in ast.walk(loop) if isinstance(node, ast.Name)} - {"super"})
    attributes = sorted({node.attr for node in ast.walk(loop) if isinstance(node, ast.Attribute)})
    listed = ast.Tuple([ast.Name(name, ast.Load()) for name in names], ast.Load())
    listed.elts += [ast.Attribute(ast.Constant(None), name, ast.Load()) for name in attributes]
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), listed)


class _Rewriter:
    """Builds a new tree, since the parsed one is shared."""

    def __init__(self, owner: str, directives: dict[int, Directive]) -> None:
        self.owner = owner  # the class whose private names are in scope
        self.directives, self.temporaries = dict(directives), 0
        self.ways_out: dict[ast.expr, tuple[str, WayOut]] = {}  # by test, each with its loop's variable

    def visit(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.visit(item) for item in node]
        if not isinstance(node, ast.AST) or isinstance(node, ast.pattern | ast.arg):
            return node
        if isinstance(node, ast.stmt) and node.lineno in self.directives:
            return ast.copy_location(self._directed(node, self.directives.pop(node.lineno)), node)
        return getattr(self, f"_visit_{type(node).__name__}", self._copy)(node)

    def _directed(self, node: Any, directive: Directive) -> ast.stmt:
        self.temporaries += 1
        name, at = f"{HOOK}{self.temporaries}", getattr(node, "iter", getattr(node, "test", node))
        if isinstance(directive, Checkpoint):
            manager, new = _hook("checkpoint", ast.Constant(directive.snapshots), at=at), self.visit(node)
            start_pass: ast.expr = ast.Call(ast.Name(name, ast.Load()), [], [])
        elif any(isinstance(part, ast.Yield | ast.YieldFrom) for part in ast.walk(node)):
            return ast.If(_hook("is_passive", _names_in(node), at=at), [self.visit(node)], [])
        else:
            self.ways_out |= {way.test: (name, way) for way in ways_out(node)}
            manager, new = _hook("fixed_point", _names_in(node), at=at), self.visit(node)
            start_pass = _method(name, "next_pass")
            if isinstance(new, ast.For):
                new.iter = _method(name, "items", new.iter)
        if isinstance(new, ast.For | ast.While):
            new.body.insert(0, ast.Expr(start_pass))
        return ast.With([ast.withitem(manager, ast.Name(name, ast.Store()))], [new])

    def _as_way_out(self, node: ast.expr) -> ast.expr:
        """A test that may end a fixed-point loop, which has the last word."""
        name, way = self.ways_out.pop(node)
        ends = ast.UnaryOp(ast.Not(), self._tested(node))
        ends = ast.UnaryOp(ast.Not(), ends) if way.ends_if else ends
        decided = _method(name, "ends", ast.Constant(node.lineno if way.leaves else None), ends)
        return decided if way.ends_if else ast.UnaryOp(ast.Not(), decided)

    def _copy(self, node: Any, **changed: Any) -> Any:
        fields = {
            name: changed[name] if name in changed else self.visit(value)
            for name, value in ast.iter_fields(node)
        }
        return ast.copy_location(type(node)(**fields), node)

    def _visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        value: ast.expr = self.visit(chain[-1].left)
        steps: list[ast.expr] = []
        self.temporaries += 1
        name = f"{HOOK}{self.temporaries}"
        for count, link in enumerate(reversed(chain), 1):
            value = _hook("binary", OPERATOR_NAMES[type(link.op)], value, self.visit(link.right), at=link)
            if count % _LONGEST_CHAIN == 0:  # Python cannot compile calls that nest a thousand deep
                steps.append(ast.NamedExpr(ast.Name(name, ast.Store()), value))
                value = ast.Name(name, ast.Load())
        if not steps:
            return value
        return ast.copy_location(
            ast.Subscript(ast.Tuple([*steps, value], ast.Load()), ast.Constant(-1), ast.Load()), node
        )

    def _visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self._copy(node, operand=self._tested(node.operand))
        if isinstance(node.operand, ast.Constant):
            return self._copy(node)
        return _hook("unary", OPERATOR_NAMES[type(node.op)], self.visit(node.operand), at=node)

    def _tested(self, node: ast.expr) -> Any:
        if node in self.ways_out:
            return ast.copy_location(self._as_way_out(node), node)
        if isinstance(node, ast.BoolOp):
            return self._copy(node, values=list(map(self._tested, node.values)))
        if isinstance(node, ast.Compare):
            return self._visit_Compare(node, "decide")
        is_plain = isinstance(node, ast.Constant)
        return self.visit(node) if is_plain else _hook("tested", self.visit(node), at=node)

    def _visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return _hook("chosen", self._tested(node), at=node)

    def _visit_While(self, node: ast.While | ast.IfExp | ast.Assert) -> Any:
        return self._copy(node, test=self._tested(node.test))

    _visit_IfExp = _visit_Assert = _visit_While

    def _visit_If(self, node: ast.If) -> Any:
        chain = [node]  # a long run of `elif` would exhaust the stack
        while len(chain[-1].orelse) == 1 and isinstance(chain[-1].orelse[0], ast.If):
            chain.append(chain[-1].orelse[0])
        rest = self.visit(chain[-1].orelse)
        for link in reversed(chain):
            rest = [self._copy(link, test=self._tested(link.test), orelse=rest)]
        return rest[0]

    def _visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        spec = node.format_spec and self._copy(node.format_spec)  # it must stay an f-string
        return self._copy(node, value=_hook("shown", self.visit(node.value), at=node), format_spec=spec)

    def _visit_keyword(self, node: ast.keyword) -> Any:
        value = self.visit(node.value)
        return self._copy(node, value=value if node.arg else _hook("mapping", value, at=node))

    def _visit_Dict(self, node: ast.Dict) -> Any:
        pairs = zip(node.keys, self.visit(node.values), strict=True)
        values = [v if key else _hook("mapping", v, at=node) for key, v in pairs]
        return self._copy(node, keys=[key and self._hashed(key) for key in node.keys], values=values)

    def _hashed(self, node: ast.expr) -> Any:
        is_plain = isinstance(node, ast.Constant | ast.Starred)
        return self.visit(node) if is_plain else _hook("hashed", self.visit(node), at=node)

    def _visit_DictComp(self, node: ast.DictComp) -> Any:
        return self._copy(node, key=self._hashed(node.key))

    def _visit_Set(self, node: ast.Set) -> Any:
        return self._copy(node, elts=list(map(self._hashed, node.elts)))

    def _visit_SetComp(self, node: ast.SetComp) -> Any:
        return self._copy(node, elt=self._hashed(node.elt))

    def _visit_Match(self, node: ast.Match) -> Any:
        patterns = [part for case in node.cases for part in ast.walk(case.pattern)]
        subject = self._unseen(node.subject)
        if all(isinstance(part, ast.expr | ast.expr_context | _PLAIN_PATTERNS) for part in patterns):
            return self._copy(node, subject=subject)
        names = tuple(name for pattern in patterns for name in getattr(pattern, "kwd_attrs", ()))
        return self._copy(node, subject=_hook("matched", subject, names, at=node.subject))

    def _visit_match_case(self, node: ast.match_case) -> Any:
        return self._copy(node, guard=node.guard and self._tested(node.guard))

    def _unseen(self, node: ast.expr) -> ast.expr:
        return _hook("unseen", self.visit(node), at=node)

    def _visit_Compare(self, node: ast.Compare, hook: str = "compare") -> Any:
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            found = _hook("contains", *self.visit([node.left, *node.comparators]), at=node)
            negated = ast.copy_location(ast.UnaryOp(ast.Not(), found), node)
            return found if isinstance(node.ops[0], ast.In) else negated
        if len(node.ops) > 1 and all(type(op) in OPERATOR_NAMES for op in node.ops):
            left, *rest = (_hook("compared", self.visit(x), at=x) for x in (node.left, *node.comparators))
            return self._copy(node, left=left, comparators=rest)
        if len(node.ops) > 1:
            left, *rest = map(self._unseen, (node.left, *node.comparators))
            return self._copy(node, left=left, comparators=rest)
        if type(node.ops[0]) not in OPERATOR_NAMES:
            return self._copy(node)
        operands = self.visit([node.left, *node.comparators])
        return _hook(hook, OPERATOR_NAMES[type(node.ops[0])], *operands, at=node)

    def _visit_Call(self, node: ast.Call) -> Any:
        if (
            isinstance(node.func, ast.Name)
            and node.func.id in _SEE_THEIR_CALLER
            and not node.args
            and not node.keywords
        ):
            return node
        return self._copy(node, func=_hook("callee", self.visit(node.func), at=node))

    def _visit_Attribute(self, node: ast.Attribute) -> Any:
        if not isinstance(node.ctx, ast.Load):
            return self._copy(node, value=_hook("fields", self.visit(node.value), at=node))
        is_private = self.owner.strip("_") and node.attr.startswith("__") and not node.attr.endswith("__")
        name = f"_{self.owner.lstrip('_')}{node.attr}" if is_private else node.attr
        return _hook("attribute", self.visit(node.value), name, at=node)

    def _visit_Subscript(self, node: ast.Subscript) -> Any:
        if not isinstance(node.ctx, ast.Load):
            return self._copy(node, value=_hook("items", self.visit(node.value), at=node))
        return _hook("item", self.visit(node.value), self.visit(node.slice), at=node)

    def _visit_Slice(self, node: ast.Slice) -> ast.expr:
        return _hook("slice", *self.visit([node.lower, node.upper, node.step]), at=node)

    def _iterated(self, node: ast.expr, target: ast.expr | None = None) -> ast.expr:
        pattern = target and _pattern(target)
        return _hook("iterate", self.visit(node), *([pattern] if pattern else []), at=node)

    def _visit_Starred(self, node: ast.Starred) -> Any:
        return (
            self._copy(node, value=self._iterated(node.value))
            if isinstance(node.ctx, ast.Load)
            else self._copy(node)
        )

    def _visit_YieldFrom(self, node: ast.YieldFrom) -> Any:
        return self._copy(node, value=self._iterated(node.value))

    def _visit_For(self, node: ast.For) -> Any:
        return self._copy(node, iter=self._iterated(node.iter, node.target))

    def _visit_GeneratorExp(self, node: ast.GeneratorExp) -> Any:
        """A generator is known to be traced by its use of the hook, so one that computes nothing gets one."""
        item = self.visit(node.elt)
        return self._copy(node, elt=item if isinstance(item, ast.Call) else _hook("chosen", item, at=node))

    def _visit_comprehension(self, node: ast.comprehension) -> Any:
        conditions = list(map(self._tested, node.ifs))
        return self._copy(node, iter=self._iterated(node.iter, node.target), ifs=conditions)

    def _visit_Assign(self, node: ast.Assign) -> Any:
        value, patterns = self.visit(node.value), [_pattern(target) for target in node.targets]
        if not any(patterns):
            return self._copy(node, value=value)
        if len(patterns) == 1:
            return self._copy(node, value=_hook("unpack", value, patterns[0], at=node))
        each = ast.copy_location(ast.Tuple(self.visit(node.targets), ast.Store()), node)
        return self._copy(node, targets=[each], value=_hook("unpack_each", value, tuple(patterns), at=node))

    def _visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return self._copy(node, annotation=node.annotation)

    def _visit_AugAssign(self, node: ast.AugAssign) -> Any:
        target = node.target
        if isinstance(target, ast.Name):
            current = ast.copy_location(ast.Name(target.id, ast.Load()), target)
            value = _hook("update", OPERATOR_NAMES[type(node.op)], current, self.visit(node.value), at=node)
            return ast.copy_location(ast.Assign([target], value), node)
        return self._copy(node)  # the proxy that stands for the target's owner does the rest

    def _visit_withitem(self, node: ast.withitem) -> Any:
        pattern = node.optional_vars and _pattern(node.optional_vars)
        manager = _hook("context", self.visit(node.context_expr), pattern, at=node.context_expr)
        return self._copy(node, context_expr=manager)

    def _decorators(self, node: ast.FunctionDef | ast.ClassDef) -> list[ast.expr]:
        return [_hook("callee", self.visit(decorator), at=decorator) for decorator in node.decorator_list]

    def _visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        return self._copy(node, body=node.body, returns=node.returns, decorator_list=self._decorators(node))

    _visit_AsyncFunctionDef = _visit_FunctionDef

    def _visit_Lambda(self, node: ast.Lambda) -> Any:
        return self._copy(node, body=node.body)

    def _visit_ClassDef(self, node: ast.ClassDef) -> Any:
        decorators, outer, self.owner = self._decorators(node), self.owner, node.name
        rewritten = self._copy(node, decorator_list=decorators)
        self.owner = outer
        return rewritten


def _owner(code: CodeType) -> str:
    parts = code.co_qualname.split(".")
    classes = [
        name for name, after in zip(parts, parts[1:], strict=False) if "<" not in name and after != "<locals>"
    ]
    return classes[-1] if classes else ""


def _rewritten(node: FunctionNode, source: SourceFile, code: CodeType) -> ast.FunctionDef:
    spec = node.args

    def bare(arg: ast.arg | None) -> Any:
        return arg and ast.arg(arg.arg)

    groups = ([bare(arg) for arg in group] for group in (spec.posonlyargs, spec.args, spec.kwonlyargs))
    first, second, keywords = groups
    arguments = ast.arguments(
        first, second, bare(spec.vararg), keywords, [None] * len(keywords), bare(spec.kwarg), []
    )
    definition = ast.parse(f"def {HOOK}function(): pass").body[0]
    assert isinstance(definition, ast.FunctionDef)
    rewriter = _Rewriter(_owner(code), directives_in(source, node))
    definition.args, definition.body = arguments, rewriter.visit(syntax.body_of(node))
    return ast.fix_missing_locations(ast.copy_location(definition, node))


def _compile(node: FunctionNode, source: SourceFile, code: CodeType) -> CodeType:
    """Compiles inside a function that binds the free variables, and a class for the private names."""
    inside = f"class {_owner(code)}: pass" if _owner(code) else "pass"
    module = ast.parse(
        f"def factory({', '.join((HOOK, *(n for n in code.co_freevars if n != HOOK)))}):\n {inside}"
    )
    holder: Any = module.body[0]
    if _owner(code) and _owner(code) not in code.co_freevars:
        holder.body.insert(0, ast.fix_missing_locations(ast.Global([_owner(code)])))
    (holder.body[-1] if _owner(code) else holder).body = [_rewritten(node, source, code)]
    flags = code.co_flags & __future__.annotations.compiler_flag
    found: CodeType = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    while found.co_name != f"{HOOK}function":
        found = next(const for const in found.co_consts if isinstance(const, CodeType))
    return found.replace(co_name=code.co_name, co_qualname=code.co_qualname)


DEFINITIONS: dict[CodeType, FunctionNode] = {}  # what each instrumented code was made from
_CODES: dict[tuple[CodeType, str], CodeType | NoSource] = {}
WITH_DIRECTIVES: set[int] = set()  # the ids of those whose functions have any


def instrumented_code(function: FunctionType) -> CodeType:
    """Raises `NoSource`."""
    code = function.__code__
    if (found := _CODES.get((code, code.co_filename))) is None:
        try:
            node, source = find_source(function)
            found = _compile(node, source, code)
            DEFINITIONS[found] = node
            if directives_in(source, node):
                WITH_DIRECTIVES.add(id(found))
        except NoSource as error:
            if isinstance(error.__context__, RecursionError):  # it may be the caller that is deep
                raise
            found = error
        except RecursionError:
            remedy = "Split its longest expression or run of `elif`."
            raise NoSource(f"`{code.co_name}` is nested too deeply", remedy) from None
        _CODES[code, code.co_filename] = found
    if isinstance(found, NoSource):
        raise NoSource(found.cause, found.remedy)
    return found


def instrumented(function: FunctionType, hook: CellType) -> FunctionType:
    """The function, with its own globals and cells, calling the trace in `hook`. Raises `NoSource`."""
    code, new = function.__code__, instrumented_code(function)
    closure: tuple[CellType, ...] = (hook,)
    if new.co_freevars != (HOOK,):
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        closure = tuple([hook if name == HOOK else cells[name] for name in new.co_freevars])
    twin = FunctionType(new, function.__globals__, function.__name__, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def plain_function(function: Any) -> FunctionType:
    """The Python function behind a partial, a method or a callable object. Raises `NoSource`."""
    if isinstance(function, FunctionType):
        return function
    inner = getattr(function, "func", None) or getattr(function, "__func__", None)
    if inner is None and not isinstance(inner := type(function).__call__, FunctionType):
        raise NoSource(f"`{getattr(function, '__name__', function)}` is compiled code, which has no source")
    return plain_function(inner)


def instrumented_source(function: Any) -> str:
    function = plain_function(function)
    definition = _rewritten(*find_source(function), function.__code__)
    definition.name = function.__name__.strip("<>").replace("lambda", "function")
    header = f"# The general form: `{HOOK}` runs each operation through a generated derivative step."
    return f"{header}\n{ast.unparse(definition)}\n"
