"""Decides whether stored cases kill a mutant: the original must get a case right, and the mutant must not."""

import copy
import importlib
from collections.abc import Callable, Sequence
from functools import partial

import aifuzz

from .catalogue import Mutant, files_of
from .forks import in_forks
from .judging import agree, check_for, imported, verdict
from .versions import both_versions, module_name


def preload(family: str) -> None:
    """Import what every fork would otherwise import again."""
    for name in (
        module_name(files_of(family)[0]),
        "pytest_aifuzz.programs.onnx.format",
        "pytest_aifuzz.oracles.checks",
    ):
        importlib.import_module(name)
    if family in ("importer", "legalisers"):
        for name in ("tvm.relax.frontend.onnx", "aifuzz.relax", "pytest_aifuzz.programs.relax.format"):
            importlib.import_module(name)


def apply(family: str, case: aifuzz.Case, version: Callable):
    """Return what a version of the pass makes of the case's program."""
    if family == "importer":
        return imported(case, version)
    return version(case.program.clone() if family == "legalisers" else copy.deepcopy(case.program))


def first_kill(mutant: Mutant, names: Sequence[str], read: Callable[[str], aifuzz.Case]) -> str | None:
    """Return the name of the first case that kills the mutant, or None."""
    preload(mutant.family)
    check = check_for(mutant.family)

    def prepare(judge: Callable) -> Callable:
        versions = both_versions(mutant)
        return lambda name: judge(read(name), *versions)

    def kills(case, mutated, original) -> bool:
        if agree(partial(apply, mutant.family, case), mutated, original):
            return False
        return verdict(check, case, mutated) == "wrong" and original_is_right(case, mutated, original)

    def original_is_right(case, mutated, original) -> bool:
        return verdict(check, case, original) == "right"

    for name, killed in zip(names, in_forks(partial(prepare, kills), names, last=bool), strict=False):
        if killed is None:
            # One of the versions killed the process.
            (killed,) = in_forks(partial(prepare, original_is_right), [name])
        if killed:
            return name
    return None
