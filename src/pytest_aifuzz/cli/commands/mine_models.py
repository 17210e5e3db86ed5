"""`aifuzz mine onnxruntime`: patterns for stage high, from a folder of test models."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager

from ...core import notices, registry
from ...core.errors import UsageError
from ...core.files.private_paths import without_paths
from ...core.run_options import Runner
from ...core.settings import Limits
from ...core.units import counted, parse_count, parse_duration
from ..status import Status

COMPILER = "onnxruntime"


@contextmanager
def _runner(limits: Limits) -> Iterator[Runner]:
    from ...engine.isolated_compiler import isolated

    with closing(registry.loaded(COMPILER)) as backend, isolated(backend, limits) as runner:
        yield runner


def run(options: argparse.Namespace) -> Status:
    from ...mining import models
    from ...programs.onnx.user_models.storage import find_models
    from ...results.findings.store import check_writable
    from ...stages.high import mined

    jobs, timeout = parse_count(options.jobs), parse_duration(options.timeout)
    files = find_models(options.path)
    label = mined.PatternFileLabel(
        format="onnx",
        source=without_paths(str(options.path)),
        version=registry.loaded(COMPILER).versions()[COMPILER],
    )
    check_writable(options.dir.absolute())
    patterns: list[mined.PatternRecord] = []
    used = troubled = 0
    for done, found in enumerate(models.mine(options.path, files, _runner, jobs, timeout), 1):
        passes = [name for pattern in found.patterns for name in pattern.passes]
        notices.say(f"[{done}/{len(files)}] {found.file}: {', '.join(passes) or 'no pattern'}")
        for problem in found.problems:
            notices.warn(f"{found.file}: {problem}")
        patterns += found.patterns
        used, troubled = used + bool(found.patterns), troubled + bool(found.problems)
    if not patterns:
        notices.warn(f"no model in {options.path} gave a pattern, so nothing was saved")
        return Status.CANNOT_JUDGE

    path = mined.path_for(options.dir, "onnx", options.path.resolve())
    try:
        saved = mined.write(path, label, patterns)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
    count = len({name for pattern in saved for name in pattern.passes})
    print(
        f"mined {counted(len(saved), 'pattern')} for {count} {'pass' if count == 1 else 'passes'} "
        f"from {used} of {counted(len(files), 'model')}, in {path}"
    )
    if troubled:
        print(f"{counted(troubled, 'model')} could not be used in full; the warnings say why")
    return Status.CLEAN
