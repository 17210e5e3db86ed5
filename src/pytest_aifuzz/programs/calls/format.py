"""torch and Keras as the engine sees them."""

from __future__ import annotations

import itertools
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from importlib import metadata, util
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import msgspec
import numpy as np

from ...core.case import Array, Case, definition
from ...core.context import RunContext
from ...core.errors import ExportFailed, InvalidProgram, Unevaluable, UsageError
from ...core.files.versioned import UnreadableFile, VersionedReader
from ...core.format import Format, load_format
from ...core.format.diagram import Diagram
from ...core.format.exports import Exporter
from ...core.format.properties import Property
from ...core.format.reductions import Reducer
from ...core.format.reference import Undefined
from ...core.format.value_classes import EMPTY_CONSTANTS, EMPTY_REDUCTION
from ...core.installation.formats import FormatEntry
from ...core.messages import clip, first_line
from ..ranges import range_class, reduces_nothing
from . import properties, reducers, reference
from .call import SCHEMA, Call, Output, Tensor, arrays_of, check
from .cases import accepted
from .diagram import diagram
from .helper import ask
from .library import LibraryError, adapter_of, build

MAX_FILE_BYTES = 4 * 2**20
MAX_INPUT_ELEMENTS = 2**27
#: A layer can be made of hundreds of operators, and each costs a run of the compiler.
_MAX_PARTS = 12
_READER = VersionedReader(SCHEMA, MAX_FILE_BYTES, schema_required=False)


def read(path: Path) -> Call:
    """Return the call in a file, or raise `UsageError`."""
    try:
        call = _READER.read_json(path, Call)
        check(call)
    except (UnreadableFile, InvalidProgram) as error:
        raise UsageError(f"cannot read {path} as a torch or Keras program: {error}") from error
    return call


def refusal(error: InvalidProgram) -> UsageError:
    return UsageError(f"the program is not run: {error}")


def family(target: str) -> str:
    """Return an operator's name without its spelling: `torch.nn.AvgPool2d` and `aten.avg_pool3d` are both "avgpool"."""
    words = target.split(".")
    name = words[3] if target.startswith("torch.ops.aten.") else words[-1]
    return re.sub(r"^(special|linalg|native)|[123]d", "", name.replace("_", "").lower())


def _default_inputs(wanted: dict[str, Tensor]) -> dict[str, Array]:
    """Return values for a program that comes without any. They are the same each time."""
    if sum(np.prod(t.shape, dtype=float) for t in wanted.values()) > MAX_INPUT_ELEMENTS:
        raise UsageError(f"the inputs have more than the limit of {MAX_INPUT_ELEMENTS:,} elements")
    rng = np.random.default_rng(0)
    return {name: np.asarray(rng.uniform(0, 2, t.shape)).astype(t.dtype) for name, t in wanted.items()}


def no_monitor() -> AbstractContextManager[object]:
    """Keep tqdm, where it is installed, from starting a thread for a hidden progress bar of torch."""
    return mock.patch("tqdm.tqdm.monitor_interval", 0) if util.find_spec("tqdm") else nullcontext()


class CallFormat(Format):
    """What the formats of torch and Keras share. A program is one `Call`, and its library is the reference."""

    needs_export = True
    #: The module whose functions run a stored program in the helper process.
    _reference: ModuleType = reference
    #: The library's function for the absolute value.
    absolute: str

    def __init__(self, entry: FormatEntry) -> None:
        super().__init__(entry)
        self._adapter = adapter_of(self.name)
        self._prepared: set[str] = set()

    def _ask(self, function: Callable[..., Any], case: Case, *arguments: Any) -> Any:
        """Call a function of `reference` on a case, and turn its errors into those that the engine knows."""
        program = definition(case)
        try:
            encoded = self.encode(program) if isinstance(program, msgspec.Struct) else program
            return ask(function, self.name, encoded, case.inputs, *arguments)
        except InvalidProgram as error:
            raise refusal(error) from error
        except LibraryError as error:
            raise Unevaluable(f"{self.name} itself fails: {error}") from error

    def structural_reducers(self) -> Sequence[Reducer]:
        return reducers.STRUCTURAL

    def cosmetic_reducers(self) -> Sequence[Reducer]:
        return reducers.COSMETIC

    def long_extents(self, case: Case) -> list[int]:
        return reducers.long_extents(case)

    def shortened(self, case: Case, old: int, new: int, last: bool = False) -> Case | None:
        return reducers.shortened(case, old, new, last)

    def versions(self, with_compiler: bool) -> dict[str, str]:
        return {self.name: metadata.version(self.name)}

    def read_to_run(self, path: Path) -> Call:
        program = self.read(path)
        try:
            self.validate(program)  # Only the library can say what is an operator.
        except InvalidProgram as error:
            raise UsageError(f"cannot run {path}: {error}") from error
        return program

    def sample_files(self, case: Case) -> dict[str, bytes]:
        return {"model.py": f"{self.script(case)}\n".encode()}

    def sees_changes(self, case: Case) -> bool:
        return False  # A library's model has no structure that could be compared.

    def has_changed(self, case: Case, program: Any) -> bool:
        return False

    def trivial(self) -> Case:
        tensors = {"x0": Tensor("float32", (2,))}
        call = Call(target=self.absolute, args=[{"tensor": "x0"}], tensors=tensors, outputs=[Output()])
        x = np.array([-1, 2], "float32")
        return Case(call, {"x0": x}, expected=[abs(x)], origin="a trivial call", format=self.name)

    def build(self, program: Any) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                return build(program) if isinstance(program, Call) else program
        except InvalidProgram as error:
            raise refusal(error) from error

    def prepare(self, export: str) -> None:
        """Export a trivial call, which imports hundreds of modules. It runs on fake tensors, and so starts no threads."""
        if export in self._prepared:
            return
        self._prepared.add(export)
        case = self.trivial()
        with warnings.catch_warnings(action="ignore"):
            self._adapter.load()
        # If something is wrong, the first case says so.
        with (
            suppress(Exception),
            RunContext().active(),
            warnings.catch_warnings(action="ignore"),
            no_monitor(),
        ):
            self.undefined(case)
            if export == "onnx":
                self.to_default_format(case)
            elif export:
                self.exporter(export).export(case.program, case.inputs)

    def exporter(self, name: str) -> Exporter:
        return self._adapter.EXPORTERS[name]

    def to_default_format(self, case: Case) -> Case:
        onnx = load_format("onnx")
        try:
            model = onnx.decode(self._ask(self._reference.to_onnx, case))
        except Unevaluable as error:
            raise ExportFailed(f"{self.name}'s export (onnx): {error.__cause__}") from error
        try:
            onnx.validate(model)
            # An exporter may leave out an input that only its shape is read from, or rename all.
            names = [info.name for info in model.graph.input]
            inputs = {name: case.inputs[name] for name in names if name in case.inputs}
            if len(inputs) != len(names):
                inputs = dict(zip(names, case.inputs.values(), strict=False))
            return onnx.bind(model, inputs, f"{case.origin}, exported to ONNX")
        except (InvalidProgram, UsageError) as error:
            raise ExportFailed(f"{self.name}'s export (onnx) is not valid: {first_line(error)}") from error

    def subcases(self, case: Case) -> list[Case]:
        """Return the ATen operators that the call is made of, unless it is just one."""
        if self.ops(case)[0].startswith("torch.ops."):
            return []
        try:
            found = [
                (self.decode(program), inputs) for program, inputs in self._ask(reference.aten_calls, case)
            ]
        except Unevaluable:
            return []
        if [family(call.target) for call, _ in found] == self.families(case) and self.name == "torch":
            return []
        cases = (accepted(call, arrays, f"a part of {case.origin}") for call, arrays in found)
        return list(itertools.islice(filter(None, cases), _MAX_PARTS))

    def encode(self, program: Any) -> bytes:
        if not isinstance(program, Call):
            raise UsageError(
                f"only {self.name} cases from aifuzz.strategies.operators() can be stored and shrunk"
            )
        return msgspec.json.encode(program)

    def decode(self, data: bytes) -> Call:
        return msgspec.json.decode(data, type=Call)

    def copy(self, program: Any) -> Any:
        return program if isinstance(program, Call) else deepcopy(program)

    def read(self, path: Path) -> Call:
        return read(path)

    def validate(self, program: Any) -> None:
        if isinstance(program, Call):
            ask(reference.validate, self.name, self.encode(program), {})
        elif not self._adapter.is_model(program):
            raise InvalidProgram(f"expected a {self.name} model, got {type(program).__name__}")

    def bind(self, program: Call, inputs: dict[str, Array] | None, origin: str) -> Case:
        if program.library != self.name:
            raise UsageError(f"{program.target} is not an operator of {self.name}")
        return self._bound(program, {name: program.tensors[name] for name in program.inputs}, inputs, origin)

    def _bound(
        self, program: Any, wanted: dict[str, Tensor], inputs: dict[str, Array] | None, origin: str
    ) -> Case:
        """Return the case of a program that takes the inputs `wanted`, or raise `UsageError`."""
        if inputs is None:
            inputs = _default_inputs(wanted)
        if set(inputs) != set(wanted):
            raise UsageError(
                f"the program takes the inputs {list(wanted)}, but those given are {list(inputs)}"
            )
        for name, tensor in wanted.items():
            x = inputs[name]
            if (x.dtype.name, x.shape) != (tensor.dtype, tensor.shape):
                raise UsageError(
                    f"the input {name!r} must be {tensor.dtype}{list(tensor.shape)}, but is {x.dtype}{list(x.shape)}"
                )
        ordered = {name: inputs[name].astype(t.dtype, order="C") for name, t in wanted.items()}
        return Case(program, ordered, origin=origin, format=self.name)

    def rebind(self, case: Case, program: Any) -> Case:
        after = Case(program, case.inputs, origin=case.origin, format=self.name)
        try:
            return Case(program, case.inputs, expected=after.expected, origin=case.origin, format=self.name)
        except Unevaluable as error:
            raise InvalidProgram(str(error.__cause__)) from error

    def render(self, case: Case) -> str:
        program = definition(case)
        if not isinstance(program, Call):
            return clip(repr(program))
        shapes = "".join(f"# {name}: {x.dtype}{list(x.shape)}\n" for name, x in case.inputs.items())
        body = re.sub(r"(?m)^(import .*|os\.environ.*|)\n", "", self._adapter.source(program))
        return clip(shapes + body.strip())

    def script(self, case: Case) -> str:
        self._ask(reference.validate, case)
        return self._adapter.source(definition(case)).rstrip()

    def diagram(self, case: Case) -> Diagram:
        return diagram(definition(case))

    def ops(self, case: Case) -> list[str]:
        program = definition(case)
        return [program.target if isinstance(program, Call) else type(program).__name__]

    def families(self, case: Case, shapes: bool = False) -> list[str]:
        return [family(op) for op in self.ops(case)]

    def isolate(self, case: Case, ops: Collection[str]) -> Case | None:
        return case if {family(op) for op in ops} == set(self.families(case)) else None

    def tensors(self, case: Case) -> list[Array]:
        program = definition(case)
        operands = arrays_of(program, case.inputs) if isinstance(program, Call) else case.inputs
        return [*operands.values(), *case.expected]

    def support_keys(self, case: Case) -> list[str]:
        return [f"{self.ops(case)} {[x.dtype.name for x in case.inputs.values()]}"]

    def names(self, case: Case) -> set[str]:
        return set(case.inputs)

    def evaluate(self, case: Case) -> list[Array]:
        return list(self._ask(self._reference.evaluate, case))

    def undefined(self, case: Case) -> Undefined:
        """Return why outputs are undefined. A call on which a compiler may trap fails in the library, and is no case."""
        return Undefined(tuple(self._ask(reference.why_undefined, case)[0]))

    def jittered(self, case: Case, amplitude: float, single: bool = False) -> Iterator[list[Array]]:
        return (
            self._ask(self._reference.jittered, case, run, amplitude, single) for run in itertools.count()
        )

    def properties(self, case: Case) -> list[Property]:
        return properties.properties(case)

    def data_dtypes(self, case: Case) -> list[str]:
        return properties.data_dtypes(case)

    def retyped(self, case: Case, old: str, new: str) -> Case | None:
        return properties.retyped(case, old, new)

    def value_class(self, case: Case) -> str:
        if any(tensor.data == b"" for tensor in getattr(definition(case), "tensors", {}).values()):
            return EMPTY_CONSTANTS
        try:
            if reduces_nothing(self.tensors(case), case.expected):
                return EMPTY_REDUCTION
            return range_class(self.tensors(case), lambda: self._ask(reference.why_undefined, case)[1])
        except Unevaluable:
            return ""
