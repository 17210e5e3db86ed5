"""Write generated cases to a folder."""

from __future__ import annotations

import argparse
import itertools
from dataclasses import replace
from pathlib import Path

from ...core.errors import UsageError, choose
from ...core.format import format_of
from ...core.installation.formats import require_format
from ...core.units import counted, parse_count
from ...stages import STAGES, formats_of, load_generator
from .. import arguments
from ..status import Status


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stage", default="high", help="default: %(default)s")
    parser.add_argument("--format", help="default: onnx, or tir in stage low")
    parser.add_argument("-n", default="10", help="how many (default: %(default)s)")
    parser.add_argument("--seed", default="0", help="default: %(default)s")
    parser.add_argument("--op", action="append", help="only this operator (repeatable)")
    parser.add_argument("--dtype", action="append", help="only this element type (repeatable)")
    parser.add_argument(
        "--pass", dest="passes", metavar="PASS", action="append", help="aim at this pass (repeatable)"
    )
    parser.add_argument(
        "--models", type=Path, metavar="DIR", help="ONNX models to slice seeds from (default: onnx's own)"
    )
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="case i goes to DIR/i/")
    arguments.declare_directory(parser)


def run(options: argparse.Namespace) -> Status:
    from ...results.findings.store import case_files
    from ...stages.draw import Stream

    stage = choose("stage", options.stage, STAGES)
    format = choose("format", options.format or next(iter(formats_of(stage))), formats_of(stage))
    require_format(format)
    generator = load_generator(stage, format, options.dir.absolute())
    count, seed = parse_count(options.n), parse_count(options.seed, least=0)
    selection = replace(generator.select(options.op, options.dtype, options.passes), models=options.models)
    stream = generator.ordered(selection, seed, "", {}) or Stream(
        generator.strategy(selection), seed, "sample"
    )
    for number, case in zip(range(count), filter(None, map(stream.case, itertools.count())), strict=False):
        folder = options.out / str(number)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name, data in (case_files(case) | format_of(case).sample_files(case)).items():
                (folder / name).write_bytes(data)
        except OSError as error:
            raise UsageError(f"cannot write to {folder}: {error.strerror}") from error
    print(f"wrote {counted(count, 'case')} to {options.out}")
    return Status.CLEAN
