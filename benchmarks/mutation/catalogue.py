"""Lists the mutants of the installed packages, and draws the sample."""

import ast
import hashlib
import tomllib
from collections import Counter
from dataclasses import dataclass
from functools import cache
from importlib import metadata, util
from pathlib import Path

from .guards import Guard, guards, mutations, replaced

EQUIVALENTS = Path(__file__).with_name("equivalents.toml")


@dataclass(frozen=True)
class Family:
    #: Relative to the folder that has the package.
    globs: tuple[str, ...]
    #: The number of guards in the sample.
    size: int
    #: Each file is a pass of its own that may leave a program alone. Otherwise all are one pass, which must not.
    optimiser: bool
    left_out: tuple[str, ...] = ()


FAMILIES = {
    "onnxscript": Family(("onnxscript/rewriter/rules/common/_*.py",), 65, True),
    # The pattern for GELU is not registered, so nothing runs it.
    "onnxslim": Family(
        ("onnxslim/core/pattern/*/*.py", "onnxslim/core/optimization/*.py"), 45, True, ("gelu",)
    ),
    "importer": Family(("tvm/relax/frontend/onnx/*.py",), 35, False),
    # These two need several devices.
    "legalisers": Family(("tvm/relax/transform/legalize_ops/*.py",), 25, False, ("ccl", "distributed")),
}


@dataclass(frozen=True)
class Mutant:
    id: str
    family: str
    file: str
    guard: Guard
    test: ast.expr

    @property
    def source(self) -> str:
        return replaced(source_of(self.file), self.guard.test, self.test)


def root_of(file: str) -> Path:
    """Return the folder that has the file's package, without importing that."""
    return Path(util.find_spec(file.partition("/")[0]).origin).parent.parent


@cache
def source_of(file: str) -> str:
    return (root_of(file) / file).read_text()


def files_of(family: str) -> list[str]:
    globs, left_out = FAMILIES[family].globs, ("__init__", *FAMILIES[family].left_out)
    root = root_of(globs[0])
    paths = (path for glob in globs for path in root.glob(glob) if path.stem not in left_out)
    return sorted(str(path.relative_to(root)) for path in paths)


def vendor_converters(tree: ast.Module) -> set[str]:
    """Return the importer's classes for operators that are not in the standard, and so have no reference."""
    import onnx

    (table,) = [node for node in tree.body if getattr(node, "name", "") == "_get_convert_map"]
    (entries,) = [node for node in ast.walk(table) if isinstance(node, ast.Dict)]
    pairs = zip(entries.keys, entries.values, strict=True)
    return {ast.unparse(converter) for op, converter in pairs if not onnx.defs.has(op.value)}


def mutants_in(family: str, file: str, tree: ast.Module) -> list[Mutant]:
    """Return a file's mutants. An id has the family, the file, the line and the mutation."""
    skipped = vendor_converters(tree) if family == "importer" else set()
    found, on_line = [], Counter()
    for guard in guards(tree):
        if guard.scope in skipped:
            continue
        line = guard.test.lineno
        place = f"{line}_{on_line[line] + 1}" if on_line[line] else str(line)
        on_line[line] += 1
        for name, test in mutations(guard, FAMILIES[family].optimiser).items():
            found.append(
                Mutant(f"{family}.{Path(file).stem.lstrip('_')}.{place}.{name}", family, file, guard, test)
            )
    return found


@cache
def mutants_of(family: str) -> dict[str, Mutant]:
    files = files_of(family)
    return {each.id: each for file in files for each in mutants_in(family, file, ast.parse(source_of(file)))}


def mutant_named(id: str) -> Mutant:
    return mutants_of(id.partition(".")[0])[id]


def sample(seed: int) -> list[Mutant]:
    """Draw guards from each family, and one mutant of each. A larger sample keeps the mutants of a smaller one."""

    def rank(name: str) -> bytes:
        return hashlib.sha256(f"{seed} {name}".encode()).digest()

    drawn = []
    for name, family in FAMILIES.items():
        mutants = mutants_of(name)
        by_guard = {id.rpartition(".")[0]: id for id in sorted(mutants, key=rank)}
        chosen = {by_guard[guard] for guard in sorted(by_guard, key=rank)[: family.size]}
        drawn += [mutant for id, mutant in mutants.items() if id in chosen]
    return drawn


def equivalents() -> dict[str, str]:
    """Return the reason by id, for the mutants that no valid input is thought to kill."""
    listed = tomllib.loads(EQUIVALENTS.read_text())
    for package, version in listed["versions"].items():
        if metadata.version(package) != version:
            raise SystemExit(
                f"the ids in {EQUIVALENTS.name} are lines of {package} {version}; install that release"
            )
    return listed["equivalent"]
