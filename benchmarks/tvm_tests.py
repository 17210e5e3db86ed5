"""How many of the modules in TVM's transform and schedule tests `aifuzz check` reads, and what it says of them.

A module is each class or function under a decorator of TVMScript, wherever it stands, that is not inside another.
It is cut out with the imports of its file. The population is those that the installed TVM then parses, and that call
nothing external. Each is read as `aifuzz check FILE.py` reads it.
"""

import argparse
import ast
import importlib.util
import json
import random
import re
import sys
import tempfile
import textwrap
import time
import warnings
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from pytest_aifuzz.core import registry
from pytest_aifuzz.core.case import definition
from pytest_aifuzz.core.errors import InvalidProgram, UsageError
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.core.outcome import FAILURES, Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Limits
from pytest_aifuzz.engine.isolated_compiler import isolated
from pytest_aifuzz.programs.relax import storage
from pytest_aifuzz.programs.tir import reading
from pytest_aifuzz.programs.tvm_process import tvm_process
from pytest_aifuzz.programs.tvmscript.verbatim import format_of_script
from pytest_aifuzz.remote.helper import HelperFailed
from pytest_aifuzz.triage.dismissals import drop_if_undefined

FILES = (
    "relax/test_transform*.py",
    "s_tir/schedule/*.py",
    "s_tir/transform/*.py",
    "tirx-transform/*.py",
    "tirx/transform/*.py",
)
DECORATOR = re.compile(r"\.(ir_module|prim_func|function)$")
#: In TVM's JSON of a module: an external function, or an intrinsic that calls a function by its name.
EXTERNAL = re.compile(
    r"relax\.expr\.ExternFunc|\.(tvm_)?call_(pure_)?extern|\.(tvm_)?call_c?packed|\.call_llvm_|\.call_builtin_with_ctx"
)


def definitions(node):
    for child in ast.iter_child_nodes(node):
        decorators = [ast.unparse(getattr(x, "func", x)) for x in getattr(child, "decorator_list", ())]
        yield from [child] if any(map(DECORATOR.search, decorators)) else definitions(child)


def scripts(checkout):
    """The place and the text of each module, with those imports of its file that it uses."""
    for path in (path for pattern in FILES for path in sorted((checkout / "tests/python").glob(pattern))):
        lines = (source := path.read_text()).splitlines(keepends=True)
        tree = ast.parse(source)
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in definitions(tree):
            used = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
            needed = [x for x in imports if used & {(a.asname or a.name).partition(".")[0] for a in x.names}]
            text = "".join(lines[node.decorator_list[0].lineno - 1 : node.end_lineno])
            text = textwrap.dedent(text) if not textwrap.dedent(text).startswith(" ") else ast.unparse(node)
            yield f"{path.name}:{node.lineno}", node.name, "\n".join([*map(ast.unparse, needed), text])


def exclusion(name, text):
    """Why the module is not of the population, or "". This runs in a process of its own."""
    import tvm

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        (path := Path(folder, "cut_out.py")).write_text(text)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            free = re.search(r"Undefined variable|is not defined|no binding for nonlocal", str(error))
            return "it uses a name from the test around it" if free else "TVM does not parse it"
    return "it calls something external" if EXTERNAL.search(tvm.ir.save_json(getattr(module, name))) else ""


def basis(case):
    script = definition(case).verbatim
    if script and script.unevaluable and not script.unrunnable:
        return "the least optimised run"
    return "the interpreter"


def judged(drawn, runner):
    """As `aifuzz check` does, but a failure is neither confirmed nor blamed."""
    outcomes = []
    for case, *_ in drawn:
        outcomes.append(outcome := drop_if_undefined(case, runner.run(case, RunOptions())))
        if outcome.failure:
            break
    outcome = min(outcomes, key=lambda x: (x.verdict not in FAILURES, x.verdict is not Verdict.PASS))
    verdict = str(outcome.verdict)
    if outcome.verdict is Verdict.PASS:
        verdict = (
            f"pass, against {basis(case)}"
            if outcome.observations.elements
            else "pass, built for a GPU or with no value to compare"
        )
    if outcome.verdict is Verdict.UNDEFINED and outcome.reason.startswith("it builds"):
        verdict = "built, with no value to compare"
    failure = outcome.failure
    pipeline = failure and failure.site.pipeline
    return verdict, f"{pipeline and pipeline.name}: {failure.message}" if failure else outcome.reason


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of TVM")
    parser.add_argument(
        "--judge", type=int, default=0, metavar="N", help="also judge a random N of those read"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log", type=Path, help="write a line of JSON for each module")
    options = parser.parse_args()

    rows, programs = [], []
    with closing(tvm_process()) as tvm:
        for place, name, text in scripts(options.checkout):
            rows.append(row := {"place": place, "format": format_of_script(text), "text": text})
            row["excluded"] = "TVM does not parse it"
            with suppress(HelperFailed):
                row["excluded"] = tvm.call(Path(__file__).stem, exclusion.__name__, name, text)
            try:
                if not row["excluded"]:
                    reader = storage if row["format"] == "relax" else reading
                    programs.append((row, reader.from_script(text, tvm)))
            except (InvalidProgram, HelperFailed) as error:
                row["refused"] = str(error)
    print(
        f"{len(rows)} modules; excluded: {dict(Counter(row['excluded'] for row in rows if row['excluded']))}"
    )
    for format in ("relax", "tir", ""):
        population = [row for row in rows if not row["excluded"] and row["format"].startswith(format)]
        read = sum("refused" not in row for row in population)
        print(f"{format or 'all'}: {read} of {len(population)} are read, {read / len(population):.1%}")

    sample = random.Random(options.seed).sample(programs, min(options.judge, len(programs)))
    for format in ("relax", "tir") if sample else ():
        with isolated(registry.loaded("tvm"), Limits(60.0, 4 * 2**30), format) as runner:
            for row, program in (pair for pair in sample if pair[0]["format"] == format):
                start = time.monotonic()
                try:
                    drawn = load_format(format).draw(program, row["place"], {})
                    row["verdict"], row["why"] = judged(drawn, runner)
                except UsageError as error:
                    row["verdict"], row["why"] = "no inputs", str(error)
                row["seconds"] = round(time.monotonic() - start, 1)
        print(
            f"{format}: {dict(Counter(r['verdict'] for r, _ in sample if r['format'] == format).most_common())}"
        )
    if options.log:
        options.log.write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
