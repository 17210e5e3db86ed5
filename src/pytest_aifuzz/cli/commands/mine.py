"""Record what a test suite uses: operator instances for stage load, or patterns for stage high."""

from __future__ import annotations

import argparse
import hashlib
import os
from pathlib import Path
from typing import Any

from ...core import notices, registry
from ...core.errors import UsageError, choose
from ...core.files.private_paths import without_paths
from ...core.files.result_directory import ResultDirectory
from ...core.installation.formats import require_format
from ...core.messages import printable
from ...core.units import counted, parse_count, parse_duration
from ...stages import formats_of
from .. import arguments
from ..status import Status
from . import mine_models

_LIBRARIES = (*formats_of("load"), "tvm", "onnxruntime")


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "library",
        metavar=f"{{{','.join(_LIBRARIES)}}}",
        help="a library whose operators, or a compiler whose patterns, to record",
    )
    parser.add_argument(
        "path",
        type=Path,
        help="a test file, or a folder of them; for onnx also models, and for onnxruntime only models",
    )
    parser.add_argument(
        "--compiler", metavar="NAME", help="these are that compiler's own tests, so it gets them last"
    )
    parser.add_argument("--timeout", default="5m", metavar="TIME", help="for one file (default: %(default)s)")
    parser.add_argument(
        "-j",
        "--jobs",
        default=str(os.cpu_count() or 1),
        metavar="N",
        help="files at a time (default: one for each processor)",
    )
    arguments.declare_directory(parser)


def run(options: argparse.Namespace) -> Status:
    if options.library.strip().casefold() == mine_models.COMPILER:
        return mine_models.run(options)
    from ...mining import test_suites
    from ...results.findings.store import check_writable

    library = choose("library", options.library, _LIBRARIES)
    require_format("relax" if library == "tvm" else library)
    compiler = choose("compiler", options.compiler, registry.compiler_names()) if options.compiler else ""
    jobs, timeout, directory = (
        parse_count(options.jobs),
        parse_duration(options.timeout),
        options.dir.absolute(),
    )
    files = test_suites.find_files(options.path, library)
    check_writable(directory)
    found, lost, noun = {}, 0, "call" if library == "tvm" else "instance"
    for done, mined in enumerate(test_suites.mine(library, files, jobs, timeout), 1):
        found[mined.file] = mined.records
        notices.say(f"[{done}/{len(files)}] {mined.file}: {counted(len(mined.records), noun)}")
        if mined.problem:
            lost += 1
            notices.warn(f"{mined.file}: {mined.problem}")
    records = [record for file in files for record in found[file]]
    if library == "tvm":
        from ...stages.high.relax.recording.pass_calls import save

        lines = save(records, options.dir, options.path.resolve(), without_paths(str(options.path)))
    else:
        lines = [_save_instances(records, library, compiler, options)] if records else []
    if not lines:
        what = (
            "ran a Relax pass that can be recorded" if library == "tvm" else f"used an operator of {library}"
        )
        notices.warn(f"no test in {options.path} {what}, so nothing was saved")
        return Status.CANNOT_JUDGE
    print(printable("\n".join(lines)))
    if lost:
        print(f"{counted(lost, 'file')} of {len(files)} did not run to the end; the warnings say why")
    return Status.CLEAN


def _save_instances(instances: list[Any], library: str, compiler: str, options: argparse.Namespace) -> str:
    """Save mined instances in the result directory, and return the line that says so."""
    from ...stages.load import archive, cache, corpus

    directory = options.dir.absolute()
    # Mining a path again replaces what it gave before.
    name = f"{library}-{hashlib.sha256(os.fsencode(options.path.resolve())).hexdigest()[:10]}.zip"
    path = ResultDirectory(directory).instance_archives / name
    label = archive.ArchiveLabel(
        library=library,
        version=cache.version_of(library),
        source=without_paths(str(options.path)),
        compiler=compiler,
    )
    try:
        saved = archive.write(path, label, instances)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
    others = corpus.InstanceCorpus(
        [*cache.built_in(library), *(s for s in corpus.mined(library, directory) if s.label != label)]
    )
    new = sum(
        len({i.id for i in saved.instances(op)} - {i.id for i in others.instances(op)})
        for op in saved.operators
    )
    total = sum(entry.count for entry in saved.operators.values())
    return (
        f"recorded {counted(total, 'instance')} of {counted(len(saved.operators), 'operator')}, {new:,} of them new, "
        f"in {ResultDirectory(options.dir).instance_archives / name}"
    )
