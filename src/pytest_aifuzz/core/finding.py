"""One distinct bug, as `finding.json` stores it."""

from __future__ import annotations

import hashlib
import json
from typing import Annotated

import msgspec

from .outcome import Failure, Tolerance, Verdict

SCHEMA = 1


def digest(fields: object) -> str:
    """Return ten hexadecimal digits that depend only on these JSON values."""
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:10]


class Signature(msgspec.Struct, frozen=True):
    """The label of a failure. It suggests which earlier bug this may be, and only a `Trigger` can prove it."""

    #: A compiler's name, or the test function whose own code failed.
    subject: str
    verdict: Verdict
    key: str = ""
    blame: tuple[str, ...] = ()
    #: The operators of the shrunk program, where the other fields are not enough.
    ops: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        """A hash of the label. A draft's id starts with it, and a finding with no trigger on record has it as its id."""
        return digest([self.subject, self.verdict, self.key, self.blame, self.ops])

    def covers(self, other: Signature) -> bool:
        """Say whether `other` has this label, perhaps with more operators around it."""
        same = msgspec.structs.replace(other, ops=self.ops) == self
        return same and set(self.ops) <= set(other.ops)


#: In `Trigger.operators`, this stands for every operator that is not spared.
ANY_OPERATOR = "*"


class Need(msgspec.Struct, frozen=True, omit_defaults=True):
    """A property of a case without which the failure goes."""

    name: str
    #: If the property has several values, such as dtypes or modes, those with which the case fails.
    values: tuple[str, ...] = ()
    #: It says little about which bug this is, as when most cases have the property.
    common: bool = False
    phrase: str = ""


class Trigger(msgspec.Struct, frozen=True, omit_defaults=True):
    """What experiments on a shrunk case have shown to bring its failure about."""

    needs: tuple[Need, ...] = ()
    #: For each operator of the case, that one and then the others with which it fails in that place.
    operators: tuple[Annotated[tuple[str, ...], msgspec.Meta(min_length=1)], ...] = ()
    #: The dtypes of the data with which it was met.
    dtypes: tuple[str, ...] = ()
    #: The other dtypes and operators with which the case came out right.
    spared: tuple[str, ...] = ()
    #: The wrong outputs, each as dtype, shape and bytes, if they are small and the same on every run.
    outputs: tuple[tuple[str, tuple[int, ...], bytes], ...] = ()


class Suspect(msgspec.Struct, frozen=True):
    """A statement of a Python pass that may hold the bug."""

    #: From the folder that it was imported from.
    file: str
    line: int
    text: str


class RewritePath(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a pass has come to a wrong result."""

    #: By Python function, the lines that ran for it, and for no part of it that the pass leaves alone.
    functions: dict[str, tuple[int, ...]] = {}
    #: The operators that the pass took out.
    removed: tuple[str, ...] = ()


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """All that is recorded about one bug. The names of these fields are the keys of `finding.json`."""

    schema: int = SCHEMA
    id: str
    title: str
    #: The signature's subject.
    compiler: str
    stage: str
    format: str
    verdict: Verdict
    blame: tuple[str, ...]
    #: Where no pass is to blame, the operator of the first node that fails.
    operator: str = ""
    ops: tuple[str, ...]
    nodes: int
    original_nodes: int
    #: False until shrinking has run to its end.
    shrunk: bool
    #: It did not show on every run in a new process.
    flaky: bool = False
    #: Its program was found inside a case of another format, and runs without the test's own code.
    alone: bool = False
    #: Its failure is that the code under test declines a program which the base takes.
    must_accept: bool = False
    #: The base gets its case right.
    regression: bool = False
    #: The other compilers that give the same result, against the reference.
    disputed: tuple[str, ...] = ()
    #: What the failure needs, in words.
    needs: tuple[str, ...] = ()
    #: None if no experiments are on record.
    trigger: Trigger | None = None
    #: The ids of the earlier findings that it looks like, and was shown not to be.
    distinct_from: tuple[str, ...] = ()
    #: For a pass in Python, the statements to look at first, the most suspect first.
    suspects: tuple[Suspect, ...] = ()
    #: For a pass, how its output differs from its input, as a unified diff.
    difference: str = ""
    rewrite: RewritePath | None = None
    signature: Signature
    failure: Failure
    output: str = ""
    #: The test that met it, without the shard, and the arguments that make pytest collect that test.
    test: str = ""
    test_arguments: tuple[str, ...] = ()
    origin: str = ""
    versions: dict[str, str] = {}
    #: The compiler's options and the tolerance that the user had set.
    options: dict[str, str] = {}
    tolerance: Tolerance = Tolerance()
    #: The limits of that run, in seconds and bytes.
    timeout: float
    memory: int


class StoredFinding(msgspec.Struct, frozen=True):
    """A finding together with where its files are, and with whether it is known."""

    finding: Finding
    #: Its folder, or "" if it has none.
    path: str
    #: It is a known issue, or the base has it too.
    known: bool = False
    #: Its program and inputs, if they come from the file of known issues.
    files: dict[str, bytes] = {}

    @property
    def fails_the_run(self) -> bool:
        """Whether it turns the run red, which a known or disputed finding does not."""
        return not (self.known or self.finding.disputed)
