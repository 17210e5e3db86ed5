"""A kernel while it is written: its parameters and launch, and helpers that write expressions for it."""

from __future__ import annotations

import ast
import itertools
import math
import random
import re
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from ....core.case import Array
from ....programs.triton import cases
from ....programs.triton.launch import Launch
from ....programs.triton.program import Program
from ....programs.triton.values import SPELLINGS, Tensor, is_float

Choice = TypeVar("Choice")
Shape = tuple[int, ...]


class Misfit(Exception):
    """A seed or a pattern has no form for this dtype, shape or place."""


def need(condition: object) -> None:
    if not condition:
        raise Misfit


class Site(NamedTuple):
    """A variable that has just been assigned a block of data. A pattern gives statements that assign it anew."""

    name: str
    shape: Shape
    dtype: str
    #: The other variables that are defined there.
    scope: dict[str, Tensor]
    #: Those of the loops around it.
    counters: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def assign(self, expression: str) -> str:
        """Return the statement that gives the variable a new value. `synthesis` adds a cast if the dtype changes."""
        return f"{self.name} = {expression}"


class Draft:
    """Collects the parameters that a seed and its patterns ask for."""

    def __init__(self, rng: random.Random, target: str, dtypes: dict[str, float]) -> None:
        """`dtypes` are those that data may have, with their weights."""
        self.rng, self.target, self._dtypes = rng, target, dtypes
        self.grid: Shape = (1,)
        self.buffers: dict[str, Array] = {}
        self.outputs: list[str] = []
        self.values: dict[str, int | float] = {}
        self.constexprs: list[str] = []
        #: Further `@triton.jit` functions, by name.
        self.helpers: dict[str, str] = {}
        #: The buffers that have to stay aligned.
        self.aligned: set[str] = set()
        #: The kernel must stay as its seed has written it.
        self.is_final = False
        self._numbers = itertools.count()
        self._data = np.random.default_rng(rng.getrandbits(64))
        self._is_exact = rng.random() < 0.85

    def adopt(self, program: Program, buffers: Mapping[str, Array]) -> None:
        """Take over the parameters, the grid and the further functions of a finished kernel."""
        *helpers, kernel = program.functions()
        launch = program.launch
        self.grid, self.outputs, self.values = launch.grid, list(launch.outputs), dict(launch.values)
        self.buffers = {name: np.resize(x, max(len(x), cases.ROOM)) for name, x in buffers.items()}
        self.constexprs = [parameter.arg for parameter in kernel.args.args if parameter.annotation]
        self.helpers = {helper.name: ast.unparse(helper).partition("\n")[2] for helper in helpers}
        self.aligned = set(re.findall(r"make_tensor_descriptor\((\w+)", program.source))
        self.is_final = "warp_specialize" in program.source
        used = re.findall(r"\b[a-z]+(\d+)\b", re.sub(r"tl\.\w+|'.*?'", "", program.source))
        self._numbers = itertools.count(max(map(int, used), default=0) + 1)

    def pick(self, *choices: Choice) -> Choice:
        return self.rng.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def dtype(self, *allowed: str) -> str:
        """Draw a dtype for data, out of `allowed` if any are given."""
        weights = {name: weight for name, weight in self._dtypes.items() if name in allowed or not allowed}
        need(weights)
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def allows(self, dtype: str) -> bool:
        return dtype in self._dtypes

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def input(self, dtype: str, below: int = 0) -> str:
        """Add a buffer to read from. With `below`, it holds indices below that number."""
        name = self.name("x")
        drawn = cases.drawn_buffer(self._data, dtype, cases.ROOM, self._is_exact)
        self.buffers[name] = (
            np.resize(self._data.integers(0, below, 1021).astype(dtype), cases.ROOM) if below else drawn
        )
        return name

    def output(self, dtype: str) -> str:
        name = self.name("y")
        self.buffers[name] = cases.drawn_buffer(self._data, dtype, cases.ROOM)
        self.outputs.append(name)
        return name

    def argument(self, prefix: str, value: int | float) -> str:
        """Add a parameter whose value is known only at run time."""
        self.values[name := self.name(prefix)] = value
        return name

    def number(self, prefix: str, value: int) -> str:
        """Return a number as a parameter or as a literal."""
        return self.argument(prefix, value) if self.chance(0.5) else str(value)

    def constexpr(self, name: str, value: int) -> int:
        self.values[name] = value
        self.constexprs.append(name)
        return value

    def ragged(self, whole: int) -> int:
        """Draw a length of at most `whole`: all of it, a multiple of 16, or one that leaves a remainder."""
        return max(1, self.pick(whole, whole - 1, whole - 16, whole - 3, whole - whole // 4, whole // 2 + 1))

    def literal(self, dtype: str) -> str:
        """Draw a small constant."""
        return str(self.pick(0.0, 1.0, 2.0, -1.0, 0.5) if is_float(dtype) else self.pick(0, 1, 2, 3, 7))

    def program_number(self) -> str:
        """Return an expression that differs between any two programs of the grid."""
        terms = (
            f"tl.program_id({axis}) * {math.prod(self.grid[:axis])}" for axis in range(1, len(self.grid))
        )
        return f"({' + '.join(['tl.program_id(0)', *terms])})"

    def scalar(self, site: Site) -> str:
        """Return a small integer that is not negative, and is known only at run time."""
        if site.counters and self.chance(0.7):
            return self.pick(*site.counters)
        match self.rng.randrange(5):
            case 0 | 1:
                return "tl.program_id(0)"
            case 2:
                return f"tl.load({self.input('int32', below=5)} + tl.program_id(0))"
        return self.argument("s", self.pick(0, 2, 3, 4, 16))

    def condition(self, site: Site) -> str:
        """Return a truth value that is known only at run time."""
        scalar = self.scalar(site)
        return self.pick(
            f"{scalar} % 2 == 0", f"{scalar} > 0", f"{scalar} < 2", f"{scalar} != 1", f"{scalar} >= 0"
        )

    def header(self) -> str:
        """Return the first lines of the kernel."""
        names = [*self.buffers, *(name for name in self.values if name not in self.constexprs)]
        return f"@triton.jit\ndef kernel({', '.join([*names, *(f'{n}: tl.constexpr' for n in self.constexprs)])}):"

    def launch(self) -> Launch:
        buffers = {name: cases.describe(x) for name, x in self.buffers.items()}
        return Launch(
            grid=self.grid,
            buffers=buffers,
            outputs=tuple(self.outputs),
            values=dict(self.values),
            target=self.target,
        )


def typed(dtype: str) -> str:
    """Return a dtype as a kernel names it."""
    return SPELLINGS[dtype]


def block(head: str, *body: str) -> str:
    """Return a compound statement."""
    lines = "\n".join(body).splitlines()
    return "\n".join([f"{head}:", *(f"    {line}" for line in lines)])


def factors(rng: random.Random, size: int, count: int) -> Shape:
    """Split a power of two into `count` extents."""
    bits = size.bit_length() - 1
    cuts = sorted(rng.randint(0, bits) for _ in range(count - 1))
    return tuple(2 ** (end - start) for start, end in zip([0, *cuts], [*cuts, bits], strict=True))
