"""List the installed Relax operators that have no solver."""

from __future__ import annotations

import argparse
import runpy
from pathlib import Path

from ...core import registry
from ...core.errors import UsageError
from ...core.messages import headline
from ..status import Status


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--load",
        action="append",
        type=Path,
        metavar="FILE",
        help="run this file first, such as a conftest.py that registers solvers",
    )


def run(options: argparse.Namespace) -> Status:
    registry.loaded("tvm")
    import tvm

    from ...programs.relax.registry import operators

    for path in options.load or ():
        try:
            runpy.run_path(str(path))
        except Exception as error:
            raise UsageError(f"cannot run {path}: {headline(error)}") from error
    installed = sorted(str(name)[6:] for name in tvm.ir.Op.list_op_names() if str(name).startswith("relax."))
    missing = [name for name in installed if name not in operators() or not operators()[name].solvers]
    print(
        f"{len(installed) - len(missing)} of {len(installed)} Relax operators have a solver. These have none:"
    )
    for name in missing:
        print(f"{name}  (has a reference)" if name in operators() else name)
    return Status.CLEAN
