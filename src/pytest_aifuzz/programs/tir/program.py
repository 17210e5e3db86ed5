"""Defines a TIR program, which is a kernel and what is done to it on its way to a target, and its stored forms."""

from __future__ import annotations

import functools
import json
import re

import msgspec
from msgspec.structs import replace

from ...core.errors import InvalidProgram
from ...core.files.versioned import UnreadableFile, VersionedReader
from ..tvmscript.directives import directives
from ..tvmscript.screen import screened
from ..tvmscript.verbatim import Verbatim, is_for_a_gpu
from . import printer, steps
from .nodes import Kernel
from .parser import parse
from .steps import Config

SCHEMA = 1
MAX_STEPS = 100
MAX_FILE_BYTES = 2 * 2**20
_READER = VersionedReader(SCHEMA, MAX_FILE_BYTES, schema_required=False)
_TIRX = re.compile(r"\bTx\.|T\.(device_entry|TileLayout|\w+_id\w*)\(")


class TirScript(Verbatim, frozen=True, kw_only=True):
    """A user's own TIR script, with its meaning."""

    #: What it computes. If the interpreter cannot run it, this has only its parameters.
    kernel: Kernel
    #: The same module after a schedule that cannot be said in steps.
    scheduled: str = ""


class Program(msgspec.Struct, frozen=True, kw_only=True):
    """A kernel, with the schedule steps, passes, configuration and target that it is built with."""

    schema: int = SCHEMA
    format: str = "tir"
    #: TVMScript, which only `parser` ever reads.
    source: str
    #: The values of those symbolic extents that are fixed before TVM sees the kernel.
    sizes: dict[str, int] = {}
    steps: tuple[str, ...] = ()
    #: These run after the steps, and before the build.
    passes: tuple[str, ...] = ()
    config: Config = {}
    target: str = "llvm"
    #: A user's own script, which TVM then gets in the place of our print of `source`.
    verbatim: TirScript | msgspec.UnsetType = msgspec.UNSET

    @property
    def kernel(self) -> Kernel:
        """The kernel with its sizes fixed. Raises `InvalidProgram`."""
        if self.verbatim:
            return self.verbatim.kernel
        return _kernel(self.source, tuple(self.sizes.items()))

    @property
    def pipeline(self) -> str:
        """The name of TVM's pipeline for it. Only one lowers the execution scopes and tiles of TIRx."""
        return "tirx" if self.verbatim and _TIRX.search(self.verbatim.text) else "default"

    @property
    def template(self) -> Kernel:
        """The kernel with no size fixed."""
        return _kernel(self.source, ())

    @property
    def text(self) -> str:
        """What TVM parses."""
        if self.verbatim:
            return self.verbatim.scheduled or self.verbatim.text
        return printer.script(self.kernel)

    @property
    def is_for_a_gpu(self) -> bool:
        """Whether it needs a GPU even without its steps."""
        return is_for_a_gpu(self.verbatim.text if self.verbatim else self.source)

    @property
    def plain(self) -> Program:
        """The program without its steps, passes, configuration and target."""
        verbatim = replace(self.verbatim, scheduled="") if self.verbatim else self.verbatim
        return Program(source=self.source, sizes=self.sizes, verbatim=verbatim)

    def with_template(self, kernel: Kernel) -> Program:
        return replace(self, source=printer.script(kernel))


@functools.lru_cache(maxsize=512)
def _kernel(source: str, sizes: tuple[tuple[str, int], ...]) -> Kernel:
    return parse(source, dict(sizes))


def checked(program: Program) -> Program:
    """Return the program with its steps in their one spelling.

    Raises `InvalidProgram` unless all of it is on the allow-lists.
    """
    if len(program.steps) + len(program.passes) > MAX_STEPS:
        raise InvalidProgram(f"it has more than the limit of {MAX_STEPS} steps")
    targets = (*steps.CPU_TARGETS, *steps.GPU_TARGETS)
    for kind, names, known in (("target", [program.target], targets), ("pass", program.passes, steps.PASSES)):
        if unknown := [name for name in names if name not in known]:
            raise InvalidProgram(f"unknown {kind} {unknown[0][:40]!r}; valid choices: {', '.join(known)}")
    steps.check_config(program.config)
    if script := program.verbatim:
        if any(screened(text) != text for text in (script.text, script.scheduled)):
            raise InvalidProgram("its script is not in the form that has passed the allow-list")
    elif not program.kernel.parameters:
        raise InvalidProgram("the function has no parameters")
    return replace(program, steps=tuple(map(steps.checked, program.steps)))


def decode(data: bytes | str) -> Program:
    """Return the checked program of some JSON. Raises `InvalidProgram`."""
    try:
        return checked(_READER.decode_json(data, Program))
    except (UnreadableFile, RecursionError) as error:
        raise InvalidProgram(str(error)) from error


def render(program: Program) -> str:
    """Return the program as TVMScript, with the rest in comments that `from_text` reads."""
    comments = [] if program.target == "llvm" else [f"target: {program.target}"]
    comments += [f"step: {step}" for step in program.steps]
    if program.passes:
        comments.append(f"passes: {', '.join(program.passes)}")
    if program.config:
        comments.append(f"config: {json.dumps(program.config)}")
    head = "".join(f"# {comment}\n" for comment in comments)
    if program.verbatim and program.verbatim.scheduled:
        before = "".join(f"\n# | {line}" for line in program.verbatim.text.splitlines())
        return f"{head}{program.text}\n# Before it was scheduled:{before}"
    return head + program.text.rstrip()


def from_text(text: str) -> Program:
    """Return the program of a script and its comments, as our own parser reads it. Raises `InvalidProgram`."""
    text = re.sub(r"\r\n?", "\n", text)
    return with_directives(Program(source=printer.script(parse(text))), text)


def with_directives(program: Program, text: str) -> Program:
    """Return the program with all that the comments of `text` ask for. Raises `InvalidProgram`."""
    targets = set()
    for line, key, value in directives(text):
        if key == "step":
            program = replace(program, steps=(*program.steps, value))
        elif key == "passes":
            spellings = {name.lower(): name for name in steps.PASSES}
            names = [spellings.get(name.lower(), name) for name in value.replace(",", " ").split()]
            program = replace(program, passes=(*program.passes, *names))
        elif key == "target":
            targets.add(value.lower())
            if len(targets) > 1:
                raise InvalidProgram(f"line {line}: it names a second target")
            program = replace(program, target=value.lower())
        else:
            try:
                program = replace(program, config=program.config | msgspec.json.decode(value, type=Config))
            except (msgspec.MsgspecError, RecursionError) as error:
                raise InvalidProgram(
                    f"line {line}: the comment 'config' is not a JSON object of settings: {error}"
                ) from error
    return checked(program)
