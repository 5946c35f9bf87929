"""Reads from a frame's source what it is about to do with an answer."""

import ast
import collections
import functools
import itertools
import linecache
import re
import types
from typing import Any

_LAYOUT_METHODS = ("is_contiguous", "stride", "dim", "size")
_METHODS = {
    x for kind in (list, set, collections.OrderedDict, collections.deque) for x in dir(kind)
}
_TAKES_A_MESSAGE = re.compile(
    r"(print|write|log|debug|info|warn|error|critical|exception|_?assert).*"
    r"|.*_check|record_function"
)


def surroundings(frame: types.FrameType) -> list[ast.AST]:
    """The call that the frame is making, then what encloses it. Empty without the source."""
    code = frame.f_code
    _, line, _, column = _position(frame)
    parents = _parents("".join(linecache.getlines(code.co_filename, frame.f_globals)))
    calls = (x for x in parents if isinstance(x, ast.Call))
    found: list[ast.AST] = [x for x in calls if (x.end_lineno, x.end_col_offset) == (line, column)]
    while found and found[-1] in parents:
        found.append(parents[found[-1]])
    return found


@functools.lru_cache(maxsize=4)
def _parents(text: str) -> dict[ast.AST, ast.AST]:
    try:
        nodes = ast.walk(ast.parse(text))
    except SyntaxError:  # The file has changed since it was imported.
        return {}
    return {child: node for node in nodes for child in ast.iter_child_nodes(node)}


def compared_with(around: list[ast.AST]) -> int | None:
    """The constant in `call() == constant` or `call() != constant`."""
    match around[1:2]:
        case [ast.Compare(_, [ast.Eq() | ast.NotEq()], [ast.Constant(int(constant))])]:
            return constant
    return None


def only_chooses_a_copy(around: list[ast.AST]) -> bool:
    """As in `x if x.is_contiguous() else x.contiguous()`, or the same as a statement."""
    for test, choice in itertools.pairwise(around):
        if isinstance(choice, ast.If | ast.IfExp):
            return test is choice.test and _only_asks(test) and _gives_one_tensor(choice)
    return False


def _only_asks(test: ast.AST) -> bool:
    calls = [x.func for x in ast.walk(test) if isinstance(x, ast.Call)]
    is_plain = all(isinstance(x, ast.Attribute) and x.attr in _LAYOUT_METHODS for x in calls)
    return is_plain and not any(isinstance(x, ast.NamedExpr) for x in ast.walk(test))


def _gives_one_tensor(choice: ast.If | ast.IfExp) -> bool:
    if isinstance(choice, ast.IfExp):
        return _uncopied(choice.body) == _uncopied(choice.orelse)
    return all(
        isinstance(x, ast.Assign) and [*map(ast.unparse, x.targets)] == [_uncopied(x.value)]
        for x in (*choice.body, *choice.orelse)
    )


def _uncopied(value: ast.expr) -> str:
    return ast.unparse(value).removesuffix(".contiguous()")


def is_only_ordered(around: list[ast.AST]) -> bool:
    """As in `if call() > limit`."""
    match around[1:3]:
        case [ast.Compare(_, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()]), ast.If()]:
            return True
    return False


def is_discarded(frame: types.FrameType) -> bool:
    """Whether the frame's statement is one call of a method, whose result is not kept."""
    match _statement(frame):
        case ast.Expr(ast.Call(ast.Attribute()) as call):
            return sum(isinstance(x, ast.Call) for x in ast.walk(call)) == 1
    return False


def is_writing_a_message(frame: types.FrameType) -> bool:
    """Or putting one in a variable that has no other use."""
    parents = _parents("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    match statement := _statement(frame):
        case ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name)):
            scope = _enclosing(statement, ast.FunctionDef | ast.Module, parents)
            named = (x for x in ast.walk(scope) if isinstance(x, ast.Name) and x.id == name)
            uses = (_enclosing(x, ast.stmt, parents) for x in named if isinstance(x.ctx, ast.Load))
            return name in frame.f_code.co_varnames and all(map(_is_a_message, uses))
    return _is_a_message(statement)


def _is_a_message(statement: ast.AST | None) -> bool:
    match statement:
        case ast.Raise() | ast.Assert():
            return True
        case ast.Expr(call) | ast.With([ast.withitem(call)]) if isinstance(call, ast.Call):
            return bool(_TAKES_A_MESSAGE.fullmatch(ast.unparse(call.func).rpartition(".")[2]))
    return False


def _enclosing(node: ast.AST, kind: Any, parents: dict[ast.AST, ast.AST]) -> ast.AST:
    return node if isinstance(node, kind) else _enclosing(parents[node], kind, parents)


def only_reads(code: types.CodeType, name: str, keys: tuple[Any, ...]) -> bool:
    """Whether a function neither changes nor hands on what these keys lead to from a variable."""
    parents = _parents("".join(linecache.getlines(code.co_filename)))
    lines = range(code.co_firstlineno, max(x[1] or 0 for x in code.co_positions()) + 1)

    def is_read(node: ast.AST, keys: tuple[Any, ...]) -> bool:
        parent = parents[node]
        match parent, parents.get(parent):
            case (ast.Compare() | ast.If() | ast.UnaryOp() | ast.Call(ast.Name("len")), _):
                return True
            case (ast.Attribute(_, "get"), ast.Call(called, [key, *_]) as entry) if (
                called is parent
            ):
                return is_entry_read(entry, key, keys)
            case (ast.Subscript(held, key, ast.Load()), _) if held is node:
                return is_entry_read(parent, key, keys)
            case (ast.Attribute(_, field, ast.Load()), _) if field not in _METHODS:
                return is_entry_read(parent, ast.Constant(field), keys)
            case (
                ast.For() | ast.comprehension() | ast.Attribute(_, "items" | "keys" | "values"),
                _,
            ):
                return not keys
        return False

    def is_entry_read(entry: ast.AST, key: ast.AST, keys: tuple[Any, ...]) -> bool:
        if not keys or (isinstance(key, ast.Constant) and key.value != keys[0]):
            return True
        return not isinstance(key, ast.Slice) and is_read(entry, keys[1:])

    named = (x for x in parents if name == getattr(x, "id", getattr(x, "attr", None)))
    uses = [x for x in named if getattr(x, "lineno", 0) in lines]
    return bool(uses) and all(is_read(x, keys) for x in uses)


def _statement(frame: types.FrameType) -> ast.stmt | None:
    nodes = _parents("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    line, _, column, _ = _position(frame)
    statements = (x for x in nodes if isinstance(x, ast.stmt))
    here = line or 0, column or 0
    around = [
        x
        for x in statements
        if (x.lineno, x.col_offset) <= here <= (x.end_lineno, x.end_col_offset)
    ]
    return around[-1] if around else None


def _position(frame: types.FrameType) -> tuple[int | None, ...]:
    """The first and last line of what it is running, then the first and last column."""
    return next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
