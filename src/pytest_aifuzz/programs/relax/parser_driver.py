"""What the process that parses TVMScript runs."""

from __future__ import annotations

import sys


def parse(path: list[str], source: str) -> bytes:
    sys.path[:] = path
    import msgspec
    import tvm

    from pytest_aifuzz.programs.relax.reader import read

    parsed = tvm.script.from_source(source)
    return msgspec.json.encode(
        read(parsed if isinstance(parsed, tvm.IRModule) else tvm.IRModule({"main": parsed}))
    )
