"""What a kernel's source shows about its parameters."""

import ast
from collections.abc import Iterator

from hotshape.backends.triton.piece.sources import KernelSource

_FACTS = ("dtype", "type")  # attributes that say nothing of the memory behind a pointer


def has_loop(source: KernelSource) -> bool:
    """Without one there is nothing for `num_stages` to pipeline."""
    return any(isinstance(node, ast.For | ast.While) for node in _nodes(source))


def tile_sizes(source: KernelSource) -> set[str]:
    """Names that give the length of a range or the shape of a block."""
    found = set[str]()
    for call in (node for node in _nodes(source) if isinstance(node, ast.Call)):
        if _called(call) == "arange":
            found |= {each.id for each in call.args if isinstance(each, ast.Name)}
        elif _called(call) == "make_block_ptr":
            shapes = [*call.args[4:5], *(each.value for each in call.keywords if each.arg == "block_shape")]
            found.update(*map(names_in, shapes))
    return found


def loop_steps(source: KernelSource) -> set[str]:
    """Names by which a loop steps or its length is divided."""
    found = set[str]()
    for loop in (node.iter for node in _nodes(source) if isinstance(node, ast.For)):
        for call in (node for node in ast.walk(loop) if isinstance(node, ast.Call)):
            found.update(*map(names_in, call.args[1:] if _called(call) == "cdiv" else call.args[2:3]))
    return found


def decides_on_data(source: KernelSource) -> bool:
    """Whether it compares what it loads, or branches on it, as when it skips a tile of zeros.

    Its result can then depend on its tiles for some data, though not for the data that is checked.
    """
    loaded = set[tuple[str, str]]()  # functions' variables; "return" stands for a result

    def is_loaded(function: str, node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return (function, node.id) in loaded
        if isinstance(node, ast.Attribute) and node.attr in (*_FACTS, "shape"):
            return False
        called = _called(node) if isinstance(node, ast.Call) else ""
        if called == "load" or called.startswith("atomic_") or (called, "return") in loaded:
            return True
        return any(is_loaded(function, child) for child in ast.iter_child_nodes(node))

    moves = list(_moves(source))
    while more := {to for to, function, value in moves if is_loaded(function, value)} - loaded:
        loaded |= more
    return any(
        (isinstance(node, ast.If | ast.IfExp | ast.While) and is_loaded(function, node.test))
        or (isinstance(node, ast.For) and is_loaded(function, node.iter))
        or (isinstance(node, ast.Compare) and is_loaded(function, node))
        for function, node in _nodes_by_function(source)
    )


def _moves(source: KernelSource) -> Iterator[tuple[tuple[str, str], str, ast.AST]]:
    """Each variable that is given a value, the function in which that is computed, and the value."""
    parameters = {each.name: [arg.arg for arg in each.args.args] for each in source.definitions}
    for function, node in _nodes_by_function(source):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            yield from (((function, name), function, node.value) for name in names_in(node, ast.Store))
        elif isinstance(node, ast.Return) and node.value:
            yield (function, "return"), function, node.value
        elif isinstance(node, ast.Call) and (called := _called(node)) in parameters:
            given = dict(zip(parameters[called], node.args, strict=False))
            given |= {str(each.arg): each.value for each in node.keywords}
            yield from (((called, name), function, value) for name, value in given.items())


def write_only(source: KernelSource) -> set[str]:
    """Parameters that lead only to the addresses of stores, so that what they point to may be poisoned."""
    kernel = source.definitions[0]
    calls = [node for node in ast.walk(kernel) if isinstance(node, ast.Call)]
    assignments = [
        (names_in(node, ast.Store), _carried(node.value))
        for node in ast.walk(kernel)
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value
    ]
    stored, used = set[str](), set[str]()
    for call in calls:
        operands = _operands(call)
        if _called(call) == "store" and operands:
            stored |= _carried(operands[0])
        elif _called(call) not in ("make_block_ptr", "advance"):
            used.update(*map(_carried, operands))

    def with_origins(names: set[str]) -> set[str]:
        while more := set().union(*(origins for targets, origins in assignments if targets & names)) - names:
            names = names | more
        return names

    return (with_origins(stored) - with_origins(used)) & {each.arg for each in kernel.args.args}


def _operands(call: ast.Call) -> list[ast.expr]:
    """A method's object comes first; the name of a module is as good as none."""
    owner = call.func.value if isinstance(call.func, ast.Attribute) else None
    is_method = owner is not None and ast.unparse(owner) not in ("tl", "triton.language")
    return [*([owner] if owner and is_method else []), *call.args, *(each.value for each in call.keywords)]


def _carried(node: ast.AST) -> set[str]:
    """The names whose address an expression may hold."""
    if isinstance(node, ast.Name):
        return {node.id}
    if isinstance(node, ast.Attribute) and node.attr in _FACTS:
        return set()
    return set().union(*map(_carried, ast.iter_child_nodes(node)))


def _nodes(source: KernelSource) -> Iterator[ast.AST]:
    return (node for _, node in _nodes_by_function(source))


def _nodes_by_function(source: KernelSource) -> Iterator[tuple[str, ast.AST]]:
    return ((definition.name, node) for definition in source.definitions for node in ast.walk(definition))


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def names_in(node: ast.AST, use: type = ast.Load) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, use)}
