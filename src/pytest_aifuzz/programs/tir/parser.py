"""Reads TVMScript into a kernel, without TVM and without executing any of it."""

from __future__ import annotations

import ast
import itertools
import keyword
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from ...core.errors import InvalidProgram
from ..tvmscript.vocabulary import SCRIPT_GLOBALS
from . import nodes as n
from . import trees
from .screen import dotted, refusal, screened
from .terms import Term, Terms, extent_of

THREADS = tuple(f"{name}.{axis}" for name in ("blockIdx", "threadIdx", "vthread") for axis in "xyz")
SCOPES = ("global", "local", "shared", "shared.dyn", "warp")
#: Others, such as `pragma_import_c`, can bring code in.
ANNOTATIONS = (
    *("pragma_auto_unroll_max_step", "pragma_unroll_explicit", "pragma_loop_partition_hint", "auto_copy"),
    *("software_pipeline_stage", "software_pipeline_order", "software_pipeline_async_stages", "vector_bytes"),
    *("double_buffer_scope", "local_stage", "tirx.manifest_shared_memory_local_stage"),
)
NAME = re.compile(r"[A-Za-z]\w{0,63}", re.ASCII)
_RESERVED = frozenset({*SCRIPT_GLOBALS, *keyword.kwlist, "main", "range"})
_ALLOCATIONS = {
    "T.sblock_alloc_buffer": "",
    "T.alloc_buffer": "",
    "T.alloc_local": "local",
    "T.alloc_shared": "shared",
}
#: The functions that a loop can be over, with their parameters.
_LOOPS = {
    "range": ("start", "stop", "step", "annotations"),
    **dict.fromkeys(
        ("T.serial", "T.parallel", "T.vectorized", "T.unroll"), ("start", "stop", "annotations", "step")
    ),
    "T.thread_binding": ("start", "stop", "thread", "annotations", "step"),
}
_JUMPS: dict[type, str] = {ast.Break: "break", ast.Continue: "continue"}
_AXES = {"S": "spatial", "R": "reduce"}


def parse(
    text: str, sizes: Mapping[str, int] = {}, retyped: Mapping[str, str] = {}, index: str = ""
) -> n.Kernel:
    """Return the kernel of a script.

    Raises `InvalidProgram`. Names in the shapes of parameters are symbolic extents, unless `sizes` fixes them.
    `retyped` replaces dtypes, and `index` the type of extents.
    """
    members: list[ast.stmt] = []
    for statement in screened(text).body:
        members += statement.body if isinstance(statement, ast.ClassDef) else [statement]
    functions = [member for member in members if isinstance(member, ast.FunctionDef)]
    if len(functions) != 1:
        raise InvalidProgram(f"expected one function under @T.prim_func, and found {len(functions)}")
    others = [member for member in members if member is not functions[0] and not _is_text(member)]
    for other in others:
        if not (isinstance(other, ast.Assign) and _callee(other.value) == "TypeVar"):
            raise refusal(other, "only the function may stand at the top level")
    if not (index or others or "int64" in text):
        index = "int32"
    return _KernelParser(index or _index_of(functions[0], bool(others)), retyped, sizes).kernel(functions[0])


def _is_text(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _callee(node: ast.AST | None) -> str:
    return dotted(node.func) if isinstance(node, ast.Call) else ""


def _index_of(function: ast.FunctionDef, type_variables: bool) -> str:
    """Return "int64" if the function's shapes, symbols or loops use that type, and else "int32"."""
    places: list[ast.AST] = [function.args]
    for node in ast.walk(function):
        if isinstance(node, ast.For) or _callee(node) == "T.match_buffer":
            places.append(getattr(node, "iter", node))
        elif _callee(node) == "T.int64" and not node.args:  # type: ignore[attr-defined]
            return "int64"
    wide = type_variables or any(_callee(node) == "T.int64" for place in places for node in ast.walk(place))
    return "int64" if wide else "int32"


def _arguments(call: ast.expr, *names: str) -> list[Any]:
    """Return the arguments of these names, by position or by keyword, and None for those that are left out."""
    if isinstance(call, ast.Subscript):
        given, keywords = call.slice.elts if isinstance(call.slice, ast.Tuple) else [call.slice], {}
    else:
        assert isinstance(call, ast.Call)
        given, keywords = call.args, {k.arg: k.value for k in call.keywords}
    if len(given) > len(names) or not set(keywords) <= set(names[len(given) :]):
        raise refusal(call, f"only the arguments {', '.join(names)} are read here")
    return [*given, *(keywords.get(name) for name in names[len(given) :])]


def _items(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple | ast.List) else [node]


def _word(node: ast.expr | None, choices: Sequence[str], context: ast.AST) -> str:
    """Return the string that a node holds, which must be one of `choices`."""
    if not (isinstance(node, ast.Constant) and node.value in choices):
        raise refusal(context, f"expected one of {', '.join(choices)}")
    return str(node.value)


class _KernelParser(Terms):
    """Reads the statements of one function. Each method raises `InvalidProgram`, with the line."""

    def __init__(self, index: str, retyped: Mapping[str, str], sizes: Mapping[str, int]) -> None:
        super().__init__(index, retyped)
        self._sizes = sizes
        self._loops: dict[str, tuple[n.Scalar, n.Scalar]] = {}
        self._depth = 0
        self._noalias = False
        self._buffers: set[str] = set()

    def kernel(self, function: ast.FunctionDef) -> n.Kernel:
        """Read the function's parameters and its body."""
        declared = function.args
        if (
            declared.defaults
            or declared.vararg
            or declared.kwarg
            or declared.kwonlyargs
            or declared.posonlyargs
        ):
            raise refusal(function, "parameters must be plain")
        matches = {
            dotted(s.value.args[0]): (dotted(s.targets[0]), s.value)
            for s in function.body
            if isinstance(s, ast.Assign) and isinstance(s.value, ast.Call)
            if _callee(s.value) == "T.match_buffer" and s.value.args
        }
        parameters = tuple(self._parameter(argument, matches) for argument in declared.args)
        body = [s for s in function.body if _callee(getattr(s, "value", None)) != "T.match_buffer"]
        if matches:
            raise refusal(function, "T.match_buffer must name a parameter of the type T.handle")
        blocks = any(_callee(node) == "T.sblock" for node in ast.walk(function))
        root = self._block("root", body, blocks)
        if root.axes or root.init or root.predicate is not None:
            raise refusal(function, "axes, T.init and T.where belong inside T.sblock")
        if len(root.body) == 1 and isinstance(inner := root.body[0], n.Block) and inner.name == "root":
            root = replace(inner, buffers=root.buffers + inner.buffers)
        return _with_distinct_blocks(n.Kernel(parameters, root.body, root.buffers, self.index, self._noalias))

    def _parameter(self, argument: ast.arg, matches: dict[str, tuple[str, ast.Call]]) -> n.Buffer:
        """Read a parameter. A handle takes its `T.match_buffer` out of `matches`."""
        name, annotation = argument.arg, argument.annotation
        kind = _callee(annotation) or dotted(getattr(annotation, "value", None) or argument)
        if annotation and dotted(annotation) == "T.handle" and name in matches:
            name, call = matches.pop(name)
            _, shape, dtype = _arguments(call, "param", "shape", "dtype")
            return self._buffer(name, shape, dtype, None, call, True)
        if annotation and kind == "T.Buffer":
            shape, dtype = _arguments(annotation, "shape", "dtype")
            return self._buffer(name, shape, dtype, None, annotation, True)
        if annotation is None or dotted(annotation) == "T.handle":
            raise refusal(argument, f"{name} needs the type T.Buffer(shape, dtype)")
        return self._declare(n.Buffer(name, (), self.dtype(annotation), n.BY_VALUE), argument)

    def _buffer(
        self, name: str, shape: Any, dtype: Any, scope: Any, node: ast.AST, defines: bool = False
    ) -> n.Buffer:
        """Read and declare a buffer. With `defines`, new names in its shape are symbolic extents."""
        if shape is None:
            raise refusal(node, f"{name} needs a shape")
        extents = [extent_of(extent) for extent in _items(shape)]
        if defines:
            for extent in extents:
                self._define_symbols(extent, node)
        kind = self.dtype(dtype or ast.Constant("float32"))
        scope = _word(scope, SCOPES, node) if scope else "global"
        return self._declare(n.Buffer(name, tuple(map(self.integer, extents)), kind, scope), node)

    def _define_symbols(self, extent: ast.expr, node: ast.AST) -> None:
        """Define each new name in the extent of a parameter, as a symbol or as the size that is fixed for it."""
        for found in ast.walk(extent):
            if isinstance(found, ast.Name) and found.id not in (*self.names, "T"):
                size = self._sizes.get(found.id)
                self._define(found.id, Term(found.id, self.index) if size is None else Term(size), node)

    def _declare(self, buffer: n.Buffer, node: ast.AST) -> n.Buffer:
        if buffer.name in self._buffers:
            raise refusal(node, f"two buffers are named {buffer.name}")
        self._buffers.add(buffer.name)
        self._define(buffer.name, buffer, node)
        return buffer

    def _define(self, name: str, meaning: Term | n.Buffer, node: ast.AST) -> str:
        """Bring a name into scope, unless it is taken or reserved."""
        if not NAME.fullmatch(name) or name in _RESERVED or name.endswith("_handle"):
            raise refusal(node, f"{name[:40]!r} cannot be a name")
        if name in self.names:
            raise refusal(node, f"{name} is defined twice; keep a value that changes in a buffer")
        self.names[name] = meaning
        return name

    @contextmanager
    def _scope(self) -> Iterator[None]:
        names, loops = dict(self.names), dict(self._loops)
        yield
        self.names, self._loops = names, loops

    def _notes(self, node: ast.expr | None) -> n.Notes:
        """Read the annotations of a loop or a block, which must be on the allow-list."""
        if node is None:
            return ()
        if not isinstance(node, ast.Dict):
            raise refusal(node, "annotations must be a dict")
        notes: list[tuple[str, Any]] = []
        for key, value in zip(node.keys, node.values, strict=True):
            numbers = tuple(self.integer(item) for item in _items(value))
            if not all(isinstance(number, int) for number in numbers):
                raise refusal(node, "an annotation must be an integer, or a list of them")
            listed = isinstance(value, ast.List | ast.Tuple)
            notes.append((_word(key, ANNOTATIONS, node), numbers if listed else numbers[0]))
        return tuple(notes)

    def _body(self, statements: Sequence[ast.stmt]) -> trees.Body:
        with self._scope():
            return tuple(made for statement in statements for made in self._statement(statement))

    def _block(self, name: str, statements: Sequence[ast.stmt], holds_buffers: bool = True) -> n.Block:
        """Read the statements of a block. With `holds_buffers`, the allocations at its start belong to the block."""
        block = n.Block((), (), name=name)
        with self._scope():
            for statement in statements:
                value: Any = getattr(statement, "value", None)
                callee = _callee(
                    statement.items[0].context_expr if isinstance(statement, ast.With) else value
                )
                if isinstance(statement, ast.Assign) and callee.startswith("T.axis."):
                    block = replace(block, axes=(*block.axes, *self._axes(statement.targets[0], value)))
                elif isinstance(statement, ast.With) and callee == "T.init" and not block.init:
                    block = replace(block, init=self._body(statement.body))
                elif callee == "T.where" and len(value.args) == 1:
                    block = replace(block, predicate=self.scalar(value.args[0], "bool"))
                elif callee == "T.sblock_attr" and len(value.args) == 1:
                    block = replace(block, notes=self._notes(value.args[0]))
                else:
                    for made in self._statement(statement):
                        if isinstance(made, n.Allocate) and holds_buffers and not block.body:
                            block = replace(block, buffers=(*block.buffers, made.buffer))
                        else:
                            block = replace(block, body=(*block.body, made))
        return block

    def _axes(self, target: ast.expr, call: ast.Call) -> Iterator[n.Axis]:
        """Yield the axes that one call of `T.axis` defines."""
        names, kind = [dotted(name) for name in _items(target)], _callee(call).rpartition(".")[2]
        first, second = _arguments(call, *(("kinds", "bindings") if kind == "remap" else ("dom", "binding")))
        if first is None or second is None:
            raise refusal(call, f"T.axis.{kind} takes two arguments")
        if kind == "remap":
            loops, letters = [dotted(loop) for loop in _items(second)], str(getattr(first, "value", ""))
            if not (
                set(loops) <= set(self._loops) and set(letters) <= set(_AXES) and len(letters) == len(loops)
            ):
                raise refusal(call, "T.axis.remap takes one letter, S or R, for each of its loop variables")
            axes = [(_AXES[x], *self._loops[loop], loop) for x, loop in zip(letters, loops, strict=True)]
        else:
            axes = [(kind, *self._span(_items(first), call), self.integer(second))]  # type: ignore[list-item]
        if len(names) != len(axes):
            raise refusal(call, f"{len(axes)} axes are given {len(names)} names")
        for name, (kind, start, extent, value) in zip(names, axes, strict=True):
            self._define(name, Term(name, self.index), call)
            yield n.Axis(name, extent, value, kind == "reduce", kind in ("scan", "opaque"), start)

    def _span(self, ends: Sequence[ast.expr], node: ast.AST) -> tuple[n.Scalar, n.Scalar]:
        """Return the start and the extent of a range with one or two ends."""
        if len(ends) not in (1, 2):
            raise refusal(node, "a range has one or two ends")
        start, stop = self.integer(ends[0]) if len(ends) == 2 else 0, self.integer(ends[-1])
        if isinstance(stop, n.Arith) and stop.op == "+" and stop.operands[0] == start:
            return start, stop.operands[1]
        ordinary = [Term(stop, self.index), Term(start, self.index)]
        return start, stop if start == 0 else self.combine("-", ordinary, node).value

    def _for(self, node: ast.For) -> n.Loop:
        """Read a `for` statement. One over `T.grid` becomes a nest of loops."""
        names, callee, call = [dotted(name) for name in _items(node.target)], _callee(node.iter), node.iter
        if node.orelse or not isinstance(call, ast.Call) or callee not in (*_LOOPS, "T.grid"):
            raise refusal(node, f"a loop must be over T.grid or one of {', '.join(_LOOPS)}")
        if callee == "T.grid":
            loops = [n.Loop("", 0, self.integer(extent), ()) for extent in call.args]
        else:
            loops = [self._single_loop(callee, call, node)]
        if len(names) != len(loops) or not loops or len(self._loops) + len(loops) > 16:
            raise refusal(
                node, f"{len(loops)} loops are given {len(names)} names, or more than 16 are nested"
            )
        with self._scope():
            for name, loop in zip(names, loops, strict=True):
                self._loops[self._define(name, Term(name, self.index), node)] = loop.start, loop.extent
            body = self._repeated(node.body)
        for name, loop in zip(reversed(names), reversed(loops), strict=True):
            outermost = replace(loop, name=name, body=body)
            body = (outermost,)
        return outermost

    def _single_loop(self, callee: str, call: ast.Call, node: ast.For) -> n.Loop:
        """Read the head of a loop over `range`, `T.serial` or the like. The result has no name and no body yet."""
        order = _LOOPS[callee]
        given = dict(zip(order, _arguments(call, *order), strict=True))
        step = self.integer(given["step"]) if given["step"] else 1
        if not isinstance(step, int) or step < 1:
            raise refusal(node, "the step of a loop must be a positive constant")
        if "thread" in given:
            kind = _word(given["thread"], THREADS, node)
        else:
            kind = "serial" if callee == "range" else callee.removeprefix("T.")
        span = self._span([end for end in (given["start"], given["stop"]) if end], node)
        return n.Loop("", *span, (), step, kind, self._notes(given["annotations"]))

    def _repeated(self, statements: Sequence[ast.stmt]) -> trees.Body:
        """Read the body of a loop, in which `break` and `continue` may stand."""
        self._depth += 1
        body = self._body(statements)
        self._depth -= 1
        return body

    def _statement(self, node: ast.stmt) -> list[n.Statement]:
        """Read any statement. One that has no effect gives nothing."""
        callee = _callee(node.value) if isinstance(node, ast.Expr) else ""
        word = _JUMPS.get(type(node)) or callee.removeprefix("T.").removesuffix("_loop")
        if word in ("break", "continue") and self._depth:
            return [n.Jump(word)]
        if callee == "T.func_attr":
            self._noalias = "noalias': True" in ast.unparse(node).replace("T.bool(", "")
        if (
            isinstance(node, ast.Pass)
            or _is_text(node)
            or word in ("func_attr", "reads", "writes", "evaluate")
        ):
            return []
        match node:
            case ast.For():
                return [self._for(node)]
            case ast.If(test, body, orelse):
                return [n.Branch(self.scalar(test, "bool"), self._body(body), self._body(orelse))]
            case ast.While(test, body, []):
                return [n.While(self.scalar(test, "bool"), self._repeated(body))]
            case ast.Expr(ast.Call(args=[condition])) if callee == "T.assume":
                return [n.Assume(self.scalar(condition, "bool"))]
            case ast.With([ast.withitem(ast.Call() as call, None)], body):
                return [self._with(call, body)]
            case ast.AugAssign(target, op, value):
                return self._assign(target, ast.copy_location(ast.BinOp(target, op, value), node))
            case ast.Assign([target], value):
                return self._assign(target, value)
            case ast.AnnAssign(ast.Name() as target, annotation, ast.expr() as value):
                kind = annotation.slice if isinstance(annotation, ast.Subscript) else annotation
                return self._assign(target, value, "" if dotted(kind) == "T.let" else self.dtype(kind))
        raise refusal(node, f"{ast.unparse(node).partition(chr(10))[0][:60]} is not a statement of TIR here")

    def _with(self, call: ast.Call, body: Sequence[ast.stmt]) -> n.Statement:
        """Read a `with` statement, which is a block or marks a double buffer."""
        match _callee(call), call.args:
            case "T.sblock", [] | [ast.Constant(str())]:
                given = getattr(call.args[0], "value", "") if call.args else ""
                name = re.sub(r"[^A-Za-z0-9_]", "_", str(given))
                return self._block(name[:40] if NAME.match(name) else "block", body)
            case "T.attr", [buffer, ast.Constant("double_buffer_scope"), _]:
                if isinstance(self.names.get(name := dotted(buffer).removesuffix(".data")), n.Buffer):
                    return n.Prefetch(name, self._body(body))
        raise refusal(call, 'expected T.sblock("name"), or T.init() once, directly inside one')

    def _assign(self, target: ast.expr, value: ast.expr, dtype: str = "") -> list[n.Statement]:
        """Read an assignment as a store, an allocation or a binding. The declaration of a symbol gives nothing."""
        if isinstance(target, ast.Subscript):
            buffer, indices = self.place(target)
            return [n.Store(buffer.name, indices, self.scalar(value, buffer.dtype))]
        if all(_callee(x) in ("T.int32", "T.int64") and not x.args for x in _items(value)):  # type: ignore[attr-defined]
            return []
        name = dotted(target)
        if (scope := _ALLOCATIONS.get(_callee(value))) is not None:
            shape, kind, given = _arguments(value, "shape", "dtype", "scope")
            return [
                n.Allocate(self._buffer(name, shape, kind, ast.Constant(scope) if scope else given, value))
            ]
        term = self.term(value)
        dtype = dtype or term.dtype or ("float32" if isinstance(term.value, float) else self.index)
        scalar = self.cast(term, dtype, value)
        return [n.Let(self._define(name, Term(name, dtype), target), dtype, scalar)]


def _with_distinct_blocks(kernel: n.Kernel) -> n.Kernel:
    """Give each block a name of its own, since schedule steps find a block by that."""
    taken = {"root"}

    def rename(statement: n.Statement) -> list[n.Statement]:
        if not isinstance(statement, n.Block):
            return [statement]
        numbered = (f"{statement.name[:34]}_{number}" for number in itertools.count(1))
        name = next(x for x in itertools.chain([statement.name], numbered) if x not in taken)
        taken.add(name)
        return [replace(statement, name=name)]

    return replace(kernel, body=trees.rewritten(kernel.body, rename))
