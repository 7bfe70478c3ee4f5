"""Cuts a program down, a piece of syntax at a time, for as long as it still fails."""

import ast

BLOCKS = ("body", "orelse", "finalbody")


def shrink(text, still_fails, max_attempts=600):
    """`still_fails(text)` must be false for a program that is no longer valid: many candidates are not."""
    tried, progress = {text}, True
    while progress:
        progress = False
        for edits in (statement_edits, expression_edits):
            position = 0
            while len(tried) <= max_attempts and (candidate := edited(text, edits, position)) is not None:
                is_new = candidate not in tried and len(candidate) < len(text)
                if is_new:
                    tried.add(candidate)
                if is_new and still_fails(candidate):
                    text, progress = candidate, True
                else:
                    position += 1
    return text


def edited(text, edits, position):
    """The text after the edit at a position in the sequence, or None past its end."""
    tree = ast.parse(text)
    for count, (holder, key, replacement) in enumerate(edits(tree)):
        if count == position:
            holder[key] = replacement
            return ast.unparse(tree) + "\n"
    return None


def editable_nodes(tree):
    yield tree
    for statement in tree.body:
        if getattr(statement, "name", "") != "f_case":
            yield from ast.walk(statement)


def statement_edits(tree):
    """Drops a statement, or puts one of its blocks in its place. Later ones go first: fewer need them."""
    for node in editable_nodes(tree):
        for block in blocks_of(node):
            for index, statement in reversed(list(enumerate(block))):
                if is_loop_counter(statement) or getattr(statement, "name", "") in ("f", "f_case"):
                    continue
                where = slice(index, index + 1)
                yield block, where, [] if len(block) > 1 else [ast.Pass()]
                if not isinstance(statement, ast.FunctionDef | ast.ClassDef):
                    for part in [statement, *getattr(statement, "cases", ())]:
                        for inner in blocks_of(part):
                            yield block, where, inner


def blocks_of(node):
    return [block for name in BLOCKS if isinstance(block := getattr(node, name, None), list) and block]


def is_loop_counter(statement):
    """Without its `k += 1`, a `while` loop would not end."""
    return isinstance(statement, ast.AugAssign) and ast.unparse(statement.value) == "1"


def expression_edits(tree):
    """Puts one of an expression's operands in its place."""
    for node in editable_nodes(tree):
        for name, value in ast.iter_fields(node):
            slots = (
                [(value, k) for k in range(len(value))] if isinstance(value, list) else [(vars(node), name)]
            )
            for holder, key in slots:
                for operand in operands(holder.get(key) if isinstance(holder, dict) else holder[key]):
                    yield holder, key, operand


def operands(node):
    match node:
        case ast.BinOp(left=left, right=right) | ast.IfExp(body=left, orelse=right):
            return [left, right]
        case ast.UnaryOp(operand=inner) | ast.Subscript(value=inner) | ast.NamedExpr(value=inner):
            return [inner]
        case ast.BoolOp(values=parts) | ast.Tuple(elts=parts, ctx=ast.Load()):
            return parts
        case ast.Call(func=ast.Attribute(value=receiver), args=[]):
            return [receiver]
        case ast.Call(args=parts):
            return parts
    return []
