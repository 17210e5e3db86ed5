"""One distinct bug, as `finding.json` stores it."""

from __future__ import annotations

import hashlib
import json

import msgspec

from .outcome import Failure, Tolerance, Verdict

SCHEMA = 1


class Signature(msgspec.Struct, frozen=True):
    """What makes two failures the same bug. Nothing in it depends on the seed or the machine."""

    #: A compiler's name, or the test function whose own code failed.
    subject: str
    verdict: Verdict
    key: str = ""
    blame: tuple[str, ...] = ()
    #: The operators of the shrunk program, where the other fields are not enough.
    ops: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        fields = [self.subject, self.verdict, self.key, self.blame, self.ops]
        return hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:10]

    def covers(self, other: Signature) -> bool:
        """Whether `other` is this bug, perhaps with more operators around it."""
        same = msgspec.structs.replace(other, ops=self.ops) == self
        return same and set(self.ops) <= set(other.ops)


class Finding(msgspec.Struct, frozen=True, kw_only=True):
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


class Stored(msgspec.Struct, frozen=True):
    finding: Finding
    #: Its folder, or "" if it has none.
    path: str
    #: It matches a known issue.
    known: bool = False
    #: Its program and inputs, if they come from the file of known issues.
    files: dict[str, bytes] = {}
