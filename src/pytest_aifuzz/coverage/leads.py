"""Reads from a pass's code which operators and constants it looks for. Nothing here runs that code."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from ..core.messages import is_ours
from ..core.settings import Lead
from .probes.lines import installed_folders
from .vocabulary import Vocabulary

#: Code that names more groups of operators than this has several jobs, and its parts become leads of their own.
_MOST_GROUPS = 6
_LONGEST_PATTERN = 8
_MOST_NUMBERS = 24
#: A pass can refer to a whole library, so the reading has to end somewhere.
_MOST_OBJECTS = 60_000
_MOST_DEPTH = 40
_MOST_ITEMS = 2_000
_COLLECTIONS = (tuple, list, set, frozenset, dict)


class Code(NamedTuple):
    """Compiled code, with the globals that it reads."""

    code: CodeType
    globals: Mapping[str, Any]


@dataclass
class _Mentions:
    """What one piece of code names."""

    #: In the order of the code, and as often as a pattern has them.
    groups: list[tuple[str, ...]] = field(default_factory=list)
    numbers: dict[float, None] = field(default_factory=dict)
    #: It is a mere holder of names, and refers to nothing that names more.
    is_flat: bool = True
    #: The groups are from one function or string, or from data alone, so their order may be that of a pattern.
    is_pattern: bool = True
    is_from_code: bool = False

    def add(self, other: _Mentions) -> None:
        self.groups += other.groups
        self.numbers |= other.numbers

    def lead(self) -> Lead:
        is_pattern = self.is_pattern and 1 < len(self.groups) <= _LONGEST_PATTERN
        groups = self.groups if is_pattern else sorted(set(self.groups))
        return Lead(tuple(groups), tuple(sorted(list(self.numbers)[:_MOST_NUMBERS])), is_pattern=is_pattern)


def read_leads(
    roots: Iterable[object],
    vocabulary: Vocabulary,
    is_support: Callable[[str], bool],
    ran: Mapping[str, Collection[int]] = {},
) -> list[Lead]:
    """Return a lead for each part of these functions, objects and `Code`s that names operators.

    It follows globals, closures, decorators, attributes and base classes. `is_support` says of a module's name
    that passes are merely written with that module, so that its own code is left unread. `ran` has by file the lines
    that a case has run. A library offers far more than a test uses, so where it has run, only those lines count.
    """
    reader = _Reader(vocabulary, is_support, ran)
    for root in roots:
        reader.emit(reader.read(root, 0))
    return list(dict.fromkeys(reader.leads))


def mentions(roots: Iterable[object], name: str) -> bool:
    """Say whether these functions and objects, or any code of the user's own that they refer to, use a name."""
    return bool(read_leads(roots, Vocabulary([name]), _is_library))


@functools.cache
def _is_library(module: str) -> bool:
    """Say whether a module is built in, installed or ours."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return not file or is_ours(file) or file.startswith(installed_folders())


class _Reader:
    """Walks from object to object. What several refer to counts for the first."""

    def __init__(
        self, vocabulary: Vocabulary, is_support: Callable[[str], bool], ran: Mapping[str, Collection[int]]
    ) -> None:
        self._ran = ran
        self.leads: list[Lead] = []
        self._vocabulary = vocabulary
        self._is_support = is_support
        #: By id. Holding them keeps their ids from being used again.
        self._seen: dict[int, object] = {}

    def emit(self, mentions: _Mentions) -> None:
        if mentions.groups:
            self.leads.append(mentions.lead())

    def read(self, value: object, depth: int) -> _Mentions:
        """Return what the value and all that it refers to mention, but for what has been emitted as too much for one lead."""
        if (plain := self._of_plain_value(value)) is not None:
            return plain
        key = id(value.code if type(value) is Code else value)
        if key in self._seen or len(self._seen) > _MOST_OBJECTS or depth > _MOST_DEPTH:
            return _Mentions()
        self._seen[key] = value
        own, inner = self._of_identifiers(value), []
        for part in self._parts(value):
            plain = self._of_plain_value(part)
            if plain is not None and len(plain.groups) < 2:
                own.add(plain)
            elif part is type(value) and _is_library(str(part.__module__)):
                # A library's class is behind many patterns, and is no part of the first that is read.
                self.emit(self.read(part, depth + 1))
            else:
                inner.append(plain or self.read(part, depth + 1))
        own.is_from_code = type(value) is Code
        return self._joined(own, inner)

    def _joined(self, own: _Mentions, inner: list[_Mentions]) -> _Mentions:
        """Return what an object and its parts mention together, and emit the parts that are leads by themselves."""
        # An object that holds its operator's name twice, once in a wrapper, is still one node of a pattern.
        inner = [each for each in inner if not (each.is_flat and each.groups and each.groups == own.groups)]
        parts = [mentions for mentions in (own, *inner) if mentions.groups]
        whole = _Mentions(is_flat=not any(each.groups for each in inner) and len(inner) <= 1)
        for mentions in (own, *inner):
            whole.add(mentions)
        whole.is_from_code = any(each.is_from_code for each in parts)
        whole.is_pattern = all(each.is_pattern for each in parts) and (
            len(parts) < 2 or not whole.is_from_code
        )
        is_one_job = len(set(whole.groups)) <= _MOST_GROUPS
        for mentions in parts:
            # Of a rule's parts, the pattern says most, and it is better not mixed with what replaces it.
            if not is_one_job or (len(parts) > 1 and len(mentions.groups) > 1 and mentions.is_pattern):
                self.emit(replace(mentions, numbers=mentions.numbers | (whole.numbers if is_one_job else {})))
        return whole if is_one_job else _Mentions()

    def _of_plain_value(self, value: Any) -> _Mentions | None:
        """Return what a string, a number, a table of names or a name from a library mentions. Else return None."""
        kind = type(value)
        if kind is str:
            return _Mentions(self._vocabulary.in_string(value))
        if kind is int or kind is float:
            is_usable = abs(value) < 2**64 and math.isfinite(value)
            return _Mentions(numbers={value: None} if is_usable else {})
        if value is None or kind in (bool, bytes):
            return _Mentions()
        if self._is_named_in_library(value):
            names = self._vocabulary.in_identifier(value.__name__)
            return _Mentions([tuple(names)] if names else [])
        if kind in (tuple, list, set, frozenset) and len(value) <= _MOST_ITEMS and self._is_table(value):
            return self._of_table(value)
        return None

    def _is_named_in_library(self, value: Any) -> bool:
        """Say whether it is a class or a native function of a library that passes are written with."""
        has_name = issubclass(type(value), type) or type(value) is BuiltinFunctionType
        return has_name and self._is_support(str(value.__module__))

    def _is_table(self, items: Iterable[object]) -> bool:
        return all(type(item) in (str, int, float) or self._is_named_in_library(item) for item in items)

    def _of_table(self, items: Iterable[object]) -> _Mentions:
        """Return the operators of a table as one group, since they are alternatives to each other."""
        whole = _Mentions()
        for item in sorted(items, key=str):
            whole.add(self._of_plain_value(item) or _Mentions())
        names = tuple(sorted({name for group in whole.groups for name in group}))
        return _Mentions([names] if names else [], whole.numbers)

    def _of_identifiers(self, value: Any) -> _Mentions:
        """Return the operators that code names as attributes, as in `op.Relu`, or visits, as `visit_for_` does."""
        groups: list[tuple[str, ...]] = []
        if type(value) is Code:
            groups += [tuple(self._vocabulary.in_identifier(name)) for name in value.code.co_names]
            if value.code.co_name.startswith("visit_"):
                groups += self._vocabulary.in_name(value.code.co_name)
        elif type(value) is FunctionType and self._is_support(str(value.__module__)):
            groups.append(tuple(self._vocabulary.in_identifier(value.__name__)))
        return _Mentions(list(filter(None, groups)))

    def _parts(self, value: Any) -> Iterable[object]:
        """Return what a value refers to. Attributes are read from dictionaries, so that no property runs."""
        kind = type(value)
        if kind is Code:
            return self._parts_of_code(value)
        if kind is FunctionType:
            return self._parts_of_function(value)
        if kind is MethodType:
            return value.__func__, value.__self__
        if kind in (staticmethod, classmethod):
            return [value.__func__]
        if kind is property:
            return [value.fget]
        if kind is functools.partial:
            return value.func, value.args, value.keywords
        if issubclass(kind, _COLLECTIONS):
            return _items(value)
        if issubclass(kind, type):
            return *(part for name, part in vars(value).items() if not _is_metadata(name)), *value.__bases__
        return self._parts_of_instance(value)

    def _parts_of_instance(self, value: Any) -> Iterable[object]:
        try:
            attributes = {} if isinstance(value, ModuleType) else object.__getattribute__(value, "__dict__")
        except AttributeError:
            attributes = {}
        if type(attributes) is not dict:  # A proxy may have anything under that name.
            return ()
        if self._is_named_in_library(type(value)):
            return [attributes.get("__wrapped__")]
        parts = (part for name, part in attributes.items() if not (_is_metadata(name) or _is_left_over(part)))
        return *parts, type(value)

    def _parts_of_function(self, function: FunctionType) -> Iterator[object]:
        if not self._is_support(str(function.__globals__.get("__name__"))):
            yield Code(function.__code__, function.__globals__)
            yield from (function.__defaults__, function.__kwdefaults__)
        yield vars(function).get("__wrapped__")
        for cell in function.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:  # The variable has no value yet.
                continue

    def _parts_of_code(self, code: Code) -> Iterator[object]:
        names = code.code.co_names
        for place, constant in enumerate(code.code.co_consts):
            is_docstring = place == 0 and isinstance(constant, str) and " " in constant
            if isinstance(constant, CodeType):
                yield Code(constant, code.globals)
            elif not is_docstring:
                yield constant
        is_partly_run = code.code.co_filename.startswith(installed_folders()) and self._has_run(code.code)
        for name in filter(
            code.globals.__contains__, self._globals_read(code.code) if is_partly_run else names
        ):
            value = code.globals[name]
            if issubclass(type(value), ModuleType):
                yield from self._members(value, names)
                continue
            is_own = type(value) is FunctionType and not self._is_support(str(value.__module__))
            if not (is_partly_run and is_own and not self._has_run(value.__code__)):
                yield value
            # A pattern that a library holds in native code can only be read where it was written.
            if self._is_named_in_library(type(value)) and type(value).__module__ != "builtins":
                yield from (Code(each, code.globals) for each in _assignments(code.code.co_filename, name))

    def _has_run(self, code: CodeType) -> bool:
        lines = self._ran.get(code.co_filename, ())
        return any(line in lines for *_, line in code.co_lines())

    def _globals_read(self, code: CodeType) -> Iterable[str]:
        """Return the globals on the lines of a function that have run."""
        lines = self._ran[code.co_filename]
        steps = (step for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
        return dict.fromkeys(
            step.argval for step in steps if step.positions and step.positions.lineno in lines
        )

    def _members(self, module: ModuleType, names: tuple[str, ...]) -> Iterator[object]:
        """Yield what code with these names may take from a module, or from the modules inside it."""
        waiting = [module]
        for owner in waiting:
            for name in filter(vars(owner).__contains__, names):
                member = vars(owner)[name]
                if not issubclass(type(member), ModuleType):
                    if not self._is_support(owner.__name__):
                        yield member
                elif member not in waiting:
                    waiting.append(member)


def _is_metadata(name: str) -> bool:
    return name in ("__doc__", "__module__", "__qualname__", "__annotations__", "__firstlineno__")


def _is_left_over(attribute: object) -> bool:
    """Say whether an object's attribute is a name that was not written in code, as that of a node of an earlier case.

    Python interns the names that code spells out, so an equal string that is another object has been read or computed.
    """
    return (
        type(attribute) is str
        and attribute.isidentifier()
        and sys.intern("".join(list(attribute))) is not attribute
    )


def _items(collection: Any) -> list[object]:
    """Return the items of a collection. The keys of a dictionary come as one table."""
    if len(collection) > _MOST_ITEMS:
        return []
    return [tuple(collection), *collection.values()] if isinstance(collection, dict) else list(collection)


@functools.cache
def _assignments(filename: str, name: str) -> list[CodeType]:
    """Return the compiled right side of each top-level assignment to a name in a file."""
    try:
        statements = ast.parse("".join(linecache.getlines(filename))).body
    except SyntaxError:  # The file has changed since it was imported.
        return []
    return [
        compile(ast.Expression(statement.value), filename, "eval")
        for statement in statements
        if isinstance(statement, ast.Assign)
        if any(isinstance(target, ast.Name) and target.id == name for target in statement.targets)
    ]
