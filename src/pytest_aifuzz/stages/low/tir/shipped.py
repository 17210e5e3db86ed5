"""Reads the seeds and patterns that come with the package. A language model wrote them, and the tests validate each."""

from __future__ import annotations

import re
import tomllib
from functools import cache
from importlib import resources

import msgspec

from ....programs.tir.steps import GPU_TARGETS
from .edits import Edit
from .pattern import TirPattern
from .seed import TirSeed

MODEL = "Claude"
_FILES = resources.files(__package__)


def _seed(text: str) -> TirSeed:
    """Parse one seed, whose comments say what it is.

    The first is like `# matmul_bias (matmul): A @ B + C`. Others may be like `# R in 2 3` or `# N is symbolic`.
    """
    head = re.match(r"# (\w+) \(([\w.]+)\): (.*)", text)
    assert head, text
    sizes = {
        name: tuple(map(int, values.split()))
        for name, values in re.findall(r"(?m)^# (\w+) (?:in|is symbolic)(.*)", text)
    }
    return TirSeed(name=head[1], operator=head[2], formula=head[3], source=text, sizes=sizes, model=MODEL)


@cache
def seeds() -> list[TirSeed]:
    """Return the seeds in `seeds/`, where two blank lines separate them."""
    files = sorted(_FILES.joinpath("seeds").iterdir(), key=lambda file: file.name)
    return [_seed(text) for file in files for text in file.read_text("utf-8").strip().split("\n\n\n")]


@cache
def patterns() -> list[TirPattern]:
    """Return the patterns in `patterns.toml`."""
    found = []
    for name, table in tomllib.loads(_FILES.joinpath("patterns.toml").read_text("utf-8")).items():
        table["edits"] = [
            msgspec.to_builtins(Edit.of(text)) for text in table.get("edits", "").split(";") if text
        ]
        if table.get("targets") == "gpu":
            table["targets"] = GPU_TARGETS
        found.append(msgspec.convert({"name": name, "model": MODEL, **table}, TirPattern))
    return found
