"""What the engine needs from a program format."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from ..case import Array, Case
from .diagram import Diagram
from .properties import Property, Substitute

# These sentences are hashed into ids, so they must not change.
NARROWED_FLOATS = "float64 is computed in float32"
EMPTY_REDUCTION = "a reduction of no elements is wrong"
EMPTY_CONSTANTS = "empty constants are mishandled"
BEYOND_24_BITS = "integers beyond 24 bits are wrong"
BEYOND_32_BITS = "integers beyond 32 bits are wrong"
NO_WRAP_AROUND = "integers do not wrap around"
SATURATED = "infinity comes out as the largest finite value"
#: The weaknesses that a compiler tends to have in many operators at once.
KINDS_OF_VALUE = frozenset(
    {
        NARROWED_FLOATS,
        EMPTY_REDUCTION,
        EMPTY_CONSTANTS,
        BEYOND_24_BITS,
        BEYOND_32_BITS,
        NO_WRAP_AROUND,
        SATURATED,
    }
)
STEPPED_LOOPS = "schedule steps ignore the step of a loop"
IRREGULAR_LOOPS = "schedule steps ignore break and continue"


@dataclass(frozen=True)
class Undefined:
    """Where a case has no single right answer."""

    #: For each output, why its values are undefined, or "".
    outputs: tuple[str, ...]
    #: Why running the case may rightly fail or die, or "".
    trap: str = ""


class Latitude(NamedTuple):
    """How far the standard leaves one output open."""

    #: The elements that have no single right value.
    open: Array
    #: No element can be outside this range, whatever rounding does.
    low: float
    high: float
    #: If its strings spell floats, with digits that are not laid down, the dtype of those.
    spelt: str = ""


@runtime_checkable
class Refined(Protocol):
    """A format that knows more about an output than whether all of it is undefined."""

    def latitudes(self, case: Case, beyond: Callable[[Array], Array] | None = None) -> list[Latitude]:
        """For each output. Elements are open too if they depend on values that `beyond` marks in any tensor."""


@dataclass(frozen=True)
class Reduction:
    """Independent ways to simplify one case.

    `build` takes the parts, out of `range(parts)`, to leave as they are. It simplifies all others, and
    returns None if the result is not a valid case.
    """

    parts: int
    build: Callable[[Collection[int]], Case | None]


#: Offers a reduction of whichever case is the smallest so far.
Reducer = Callable[[Case], Reduction]


class Drawn(NamedTuple):
    """A case that was made of a user's program."""

    case: Case
    #: The size that each symbolic extent was given.
    sizes: dict[str, int]
    #: Sentences on what had to be done to the program or its inputs.
    notes: tuple[str, ...] = ()
    #: Why it is too large to run, or "".
    too_large: str = ""


class Exporter(NamedTuple):
    """A library's way to hand a program to a compiler."""

    #: Takes the program and its inputs. It stands alone, so that its source can go into a script.
    export: Callable[[Any, dict[str, Array]], Any]
    #: Runs what was exported with the library itself.
    rerun: Callable[[Any, dict[str, Array]], list[Array]]
    #: A context in which exporting, and importing the result, take less time.
    haste: Callable[[], AbstractContextManager[object]] = nullcontext


class Format(Protocol):
    """Where a method takes a `program`, it is the case's `definition`."""

    #: The program's file name in a finding or a sample.
    filename: str
    #: Removes nodes. Its parts are the nodes, in the order of `ops`.
    cut: Reducer
    #: These make a program smaller, and are repeated while they do.
    structural_reducers: Sequence[Reducer]
    #: These make it easier to read, and run once, in order.
    cosmetic_reducers: Sequence[Reducer]

    def trivial(self) -> Case:
        """A case that every working compiler gets right."""

    def build(self, program: Any) -> Any:
        """The object that users and compilers get as `case.program`."""

    def prepare(self, export: str) -> None:
        """Before children are forked, import what they need to build programs, and any exporter named."""

    def exporter(self, name: str) -> Exporter | None:
        """None if programs reach compilers as they are."""

    def to_onnx(self, case: Case) -> Case:
        """The case as its library exports it, or raise `ExportFailed`."""

    def subcases(self, case: Case) -> list[Case]:
        """Simpler cases that are tried as part of this one, such as the operators inside a layer."""

    def unnested(self, case: Case) -> list[Case]:
        """The case with the bodies of its control flow in that flow's place, if it has any."""

    def encode(self, program: Any) -> bytes: ...

    def decode(self, data: bytes) -> Any: ...

    def copy(self, program: Any) -> Any: ...

    def read(self, path: Path) -> Any:
        """Load an untrusted file, or raise `UsageError`."""

    def validate(self, program: Any) -> None:
        """Raise `InvalidProgram` unless the program is well-formed."""

    def bind(self, program: Any, inputs: dict[str, Array] | None, origin: str) -> Case:
        """Check `inputs` against the program, raising `UsageError`, or draw some."""

    def draw(self, program: Any, origin: str, sizes: Mapping[str, int]) -> list[Drawn]:
        """At least one case, with inputs that the program accepts, and at several sizes if it has symbolic extents.

        `sizes` fixes some of those. Names that the program lacks are ignored.
        """

    def rebind(self, case: Case, program: Any) -> Case:
        """`case` with a program that a pass made of it. Raise `UsageError` if that takes other inputs.

        Raise `OtherOutputs` if it gives others, and `InvalidProgram` if it is plain already that it cannot be run.
        """

    def render(self, case: Case) -> str:
        """The program as text for people. Large constants are left out."""

    def diagram(self, case: Case) -> Diagram:
        """For a picture in a report. It needs no compiler or framework."""

    def ops(self, case: Case) -> list[str]:
        """The operator of each node."""

    def families(self, case: Case, shapes: bool = False) -> list[str]:
        """`ops`, with one name for operators that compilers treat with the same code.

        With `shapes`, it is enough that they share the code for the shapes of their results.
        """

    def operator_version(self, case: Case) -> str:
        """The version of the operator in a program of one node, if operators have versions."""

    def isolate(self, case: Case, ops: Collection[str]) -> Case | None:
        """The part of `case` that is made of `ops`, if it has all of them."""

    def tensors(self, case: Case) -> list[Array]:
        """Every value of a run of the reference."""

    def support_keys(self, case: Case) -> list[str]:
        """For each node, what a compiler's support for it depends on."""

    def names(self, case: Case) -> set[str]:
        """The identifiers that a message about this case might quote."""

    def output_names(self, case: Case) -> list[str]: ...

    def evaluate(self, case: Case) -> list[Array]:
        """Run the reference, or raise `Unevaluable`."""

    def undefined(self, case: Case) -> Undefined: ...

    def jittered(self, case: Case, amplitude: float, single: bool = False) -> Iterator[list[Array]]:
        """Endless, repeatable runs of the reference with noise of `amplitude` times the rounding error.

        With `single`, float64 is taken to be as coarse as float32.
        """

    def value_class(self, case: Case) -> str:
        """A kind of value in `case` that compilers tend to get wrong in all operators at once, or ""."""

    def properties(self, case: Case) -> list[Property]:
        """What is unusual about the case, apart from its dtypes."""

    def data_dtypes(self, case: Case) -> list[str]:
        """The element types of its data, as opposed to its shapes, indices and conditions."""

    def retyped(self, case: Case, old: str, new: str) -> Case | None:
        """The case with one of its `data_dtypes` replaced, if that is valid."""

    def substitutes(self, case: Case) -> Iterable[Substitute]:
        """The case with a plain operator in the place of one of its own, in each way that is worth a run."""

    def settled_by_standard(self, case: Case, outputs: Sequence[Array]) -> bool:
        """Whether `outputs`, which differ from the reference's, are wrong even if other compilers give them too."""

    def script(self, case: Case) -> str:
        """Stand-alone Python that sets `model`, reading the folder `HERE` only if it is large."""
