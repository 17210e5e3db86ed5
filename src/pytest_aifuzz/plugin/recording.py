"""`--aifuzz-record`: keeps what the Relax passes of ordinary tests get, as patterns for later runs."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import pytest

from ..core.errors import UsageError
from ..core.files import spool
from ..core.installation.formats import require_format
from ..core.messages import printable
from ..stages.high.relax.recording.pass_calls import PassCall, save
from .controller.reports import shown

_OUTPUT = "aifuzz_records"


class Recording:
    """The hooks of `--aifuzz-record`.

    Each process records for itself, and xdist's workers hand their records to the controller.
    """

    def __init__(self, config: pytest.Config, directory: Path) -> None:
        from ..results.findings.store import check_writable

        try:
            require_format("relax")
            check_writable(directory)
        except UsageError as error:
            raise pytest.UsageError(f"--aifuzz-record: {error}") from None
        from ..stages.high.relax.recording.instrumentation import record

        self._config = config
        self._directory = directory
        scratch = tempfile.TemporaryDirectory(prefix="aifuzz-")
        config.add_cleanup(scratch.cleanup)
        self._path = Path(scratch.name, "spool")
        self._lines: list[str] = []
        record(spool.Spool(self._path, "collection"))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        with self._path.open("ab") as file:
            file.write(getattr(node, "workeroutput", {}).get(_OUTPUT, b""))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_OUTPUT] = self._path.read_bytes()
            return
        root, directory = self._config.rootpath, Path(shown(self._directory, self._config))
        try:
            self._lines = save(
                spool.read(self._path, PassCall), self._directory, root, root.name, partial=True
            )
        except UsageError as error:
            self._lines, session.exitstatus = [str(error)], session.exitstatus or pytest.ExitCode.USAGE_ERROR
        self._lines = [line.replace(str(self._directory), str(directory)) for line in self._lines]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("aifuzz")
        for line in self._lines or ["no test ran a Relax pass that can be recorded, so nothing was saved"]:
            terminalreporter.line(printable(line))
