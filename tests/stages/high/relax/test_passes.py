"""Relax patterns, their splicing and mutation, the contracts of passes, and mining."""

import json
import random
import subprocess
import sys
from contextlib import suppress

import msgspec
import pytest
from msgspec.structs import replace

import aifuzz
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.case import aim_of, definition
from pytest_aifuzz.core.context import PastFocus, RunContext
from pytest_aifuzz.core.errors import InvalidProgram, Unevaluable, UsageError
from pytest_aifuzz.core.outcome import FailureSite
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.oracles.verdicts import judge
from pytest_aifuzz.programs.relax import contracts, storage
from pytest_aifuzz.programs.relax import nodes as n
from pytest_aifuzz.programs.relax.cases import case_of, draw_inputs, is_defined
from pytest_aifuzz.programs.relax.retyping import checked_run
from pytest_aifuzz.stages import load_generator
from pytest_aifuzz.stages.draw import Stream
from pytest_aifuzz.stages.high import mined
from pytest_aifuzz.stages.high.relax.mutation import MUTATIONS, mutated
from pytest_aifuzz.stages.high.relax.patterns import PATTERNS, instantiate
from pytest_aifuzz.stages.high.relax.typed.programs import solvable

pytestmark = pytest.mark.needs("tvm")
BY_NAME = {pattern.name: pattern for pattern in PATTERNS}


@pytest.fixture(scope="module")
def tvm_compiler():
    return aifuzz.Compiler(registry.load_backend("tvm"))


def instances(name, target=None, count=6):
    pattern = BY_NAME[name]
    for seed in range(count):
        with suppress(Unevaluable):
            rng = random.Random(seed)
            program = instantiate(pattern, target or pattern.targets[0], rng, Selection(), solvable())
            if is_defined(program, inputs := draw_inputs(program, rng)):
                yield case_of(program, inputs, name)


def outcome(compiler, case):
    return judge(compiler.check, case, RunContext(RunOptions(fast_settings=True)))


def fires(compiler, case, target):
    """In a build only if the pass has no meaning outside one."""
    routes = compiler._backend.pipelines(case)
    route = routes[-1 if contracts.contract(target).in_builds else 0]
    trace = RunContext(RunOptions(fast_settings=True))
    trace.last_phase = "compile"
    with suppress(Exception, PastFocus):
        compiler._backend.run(case, route, trace)
    return target in trace.observations.fired.get("", ())


@pytest.mark.parametrize(("name", "target"), [(p.name, target) for p in PATTERNS for target in p.targets])
def test_each_pattern_fires_its_target(tvm_compiler, name, target):
    assert any(fires(tvm_compiler, case, target) for case in instances(name, target))


def test_synthesised_programs_are_valid_and_reach_every_kind_of_context():
    import tvm

    source = load_generator("high", "relax")
    cases = [case for case in map(Stream(source.strategy(Selection()), 0, "").case, range(250)) if case]
    aimed = [case for case in cases if aim_of(case).passes]
    refused = 0
    for case in aimed:
        try:
            tvm.relax.analysis.well_formed(case.program)
        except Exception:
            refused += 1
    assert refused <= len(aimed) // 50
    assert any(" after " in case.origin for case in aimed)
    assert {1, 2, 3, 4} <= {len(definition(case).steps) for case in aimed}
    # The importer calls its variables lv, and auxiliary bindings are called t.
    assert {"l", "t"} <= {binding.name[0] for case in aimed for binding in definition(case).bindings}
    again = Stream(source.strategy(Selection()), 0, "").case(7)
    assert definition(again) == definition(Stream(source.strategy(Selection()), 0, "").case(7))
    relatives = [source.mutate(case, random.Random(0), Selection()) for case in cases[:30]]
    assert sum(case is not None and bool(case.expected) for case in relatives) >= 20


@pytest.mark.parametrize("kind", MUTATIONS)
def test_each_mutation_gives_programs_with_the_types_that_tvm_infers(kind):
    from pytest_aifuzz.programs.relax.builder import build
    from pytest_aifuzz.programs.relax.reader import read

    made = 0
    for case in (*instances("product_of_sum"), *instances("joined_transposes")):
        with suppress(Unevaluable):
            program, _ = mutated(definition(case), random.Random(0), kind)
            assert program != definition(case)
            inputs = draw_inputs(program, random.Random(0))
            assert len(checked_run(read(build(program)), inputs)) == len(checked_run(program, inputs))
            made += 1
    assert made >= 3


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("known_parameters", "BindParams"),
        ("known_extents", "BindSymbolicVars"),
        ("prepared_weights", "BundleModelParams"),
        ("prepared_weights", "LiftTransformParams"),
        ("transcendental", "FastMathTransform"),
        ("after_product", "ToMixedPrecision"),
        ("diamond", "MergeCompositeFunctions"),
    ],
)
def test_a_contract_excuses_what_its_pass_does_on_purpose(tvm_compiler, name, target):
    outcomes = [outcome(tvm_compiler, case) for case in instances(name, target, 3)]
    assert any(o.verdict == "pass" and o.observations.elements for o in outcomes)
    assert not [o.failure for o in outcomes if o.verdict == "mismatch"]


def test_a_pass_for_inference_is_not_run_on_a_training_norm():
    norms = [definition(case) for case in instances("training_norm")]
    program = next(p for p in norms if "batch_norm" in str(p))
    assert contracts.plan(program) == [n.Step("DecomposeOpsForTraining")]
    assert contracts.plan(replace(program, steps=(n.Step("DecomposeOpsForInference"),))) == []


def test_a_pass_that_ignores_callers_is_not_run_behind_a_wrapper():
    program = definition(next(instances("prepared_weights")))
    bundle, lift, clean = map(n.Step, ("BundleModelParams", "LiftTransformParams", "DeadCodeElimination"))
    assert contracts.plan(replace(program, steps=(clean, lift))) == [clean, lift]
    assert contracts.plan(replace(program, steps=(bundle, lift, n.Step("LazyGetInput"), clean))) == [
        bundle,
        clean,
    ]


def test_gradient_is_run_only_on_one_dataflow_block():
    program = definition(next(instances("loss")))
    assert [step.name for step in contracts.plan(program)] == ["Gradient"]
    *rest, last = program.main.body.bindings
    main = replace(
        program.main, body=replace(program.main.body, bindings=(*rest, replace(last, dataflow=False)))
    )
    assert contracts.plan(replace(program, functions={"main": main})) == []


def test_a_bug_of_the_build_stays_when_the_pass_that_called_for_the_build_is_off(tvm_compiler, monkeypatch):
    from pytest_aifuzz.compilers.tvm.relax import standalone

    monkeypatch.setattr(standalone, "executed", lambda *arguments: [])
    case = next(instances("product_of_sum"))
    focus = FailureSite("tvm", tvm_compiler._backend.pipelines(case)[0], "run")
    run_options = RunOptions(fast_settings=True, focus=focus, disabled=("ExpandMatmulOfSum",))
    assert (
        judge(tvm_compiler.check, case, RunContext(run_options)).failure.message == "wrong number of outputs"
    )


def plant(monkeypatch, change):
    """A pass named Planted, which applies `change` to `main`."""
    import tvm

    @tvm.transform.module_pass(opt_level=0, name="Planted")
    def planted(module, context):
        module["main"] = change(tvm.relax, module["main"])
        return module

    monkeypatch.setattr(tvm.relax.transform, "Planted", lambda: planted, raising=False)
    return planted


def normal(relax, main, **parts):
    builder = relax.BlockBuilder()
    builder.begin_scope(parts.get("parameters", main.params))
    body = builder.normalize(
        relax.SeqExpr(parts.get("blocks", main.body.blocks), parts.get("result", main.body.body))
    )
    builder.end_scope()
    return relax.Function(parts.get("parameters", main.params), body, None, True, main.attrs)


PLANTED = {
    "leaves an ill-formed module": lambda relax, main: normal(relax, main, blocks=[]),
    "changes a signature": lambda relax, main: normal(
        relax, main, parameters=[*main.params, relax.Var("extra", main.ret_ty)]
    ),
    "wrong values": lambda relax, main: normal(relax, main, result=relax.op.negative(main.body.body)),
}


@pytest.mark.parametrize("message", PLANTED)
def test_each_oracle_sees_its_planted_fault(tvm_compiler, monkeypatch, message):
    plant(monkeypatch, PLANTED[message])
    case = next(instances("product_of_sum"))
    program = replace(definition(case), steps=(n.Step("Planted"), n.Step("DeadCodeElimination")))
    assert outcome(tvm_compiler, case).verdict == "pass"
    assert message in outcome(tvm_compiler, case_of(program, case.inputs, "")).failure.message


def test_a_type_that_the_run_contradicts_is_seen():
    from pytest_aifuzz.programs.relax.editing import resized
    from pytest_aifuzz.programs.relax.retyping import WrongType

    type = n.Tensor((2,), "float32")
    body = n.Body(
        (n.Binding("y", n.Op("tile", (n.Var("x"),), {"repeats": [2]}), type.like([4])),), n.Var("y")
    )
    program = n.Program(functions={"main": n.Function({"x": type}, body)})
    inputs = draw_inputs(program, random.Random(0))
    assert checked_run(program, inputs)[0].shape == (4,)
    with pytest.raises(WrongType, match=r"y is typed R.Tensor\(\(5,\).*but is float32\[4\]"):
        checked_run(resized(program, {4: 5}), inputs)


def test_check_pass_holds_a_pass_to_the_contract_that_is_named(monkeypatch):
    case = next(case for case in instances("product_of_sum") if case.expected[0].dtype == "float32")

    def through_half(relax, main):
        return normal(
            relax, main, result=relax.op.astype(relax.op.astype(main.body.body, "float16"), "float32")
        )

    for change, lenient in (
        (through_half, "Approximate"),
        (PLANTED["changes a signature"], "changes the signature"),
    ):
        with pytest.raises(AssertionError):
            aifuzz.check_pass(case, plant(monkeypatch, change))
        aifuzz.check_pass(case, plant(monkeypatch, change), contract=lenient)
    with pytest.raises(AssertionError, match="wrong values"):
        aifuzz.check_pass(case, plant(monkeypatch, PLANTED["wrong values"]), contract="approximate")
    with pytest.raises(AssertionError, match="not a valid program"):
        aifuzz.check_pass(
            case, plant(monkeypatch, PLANTED["leaves an ill-formed module"]), contract="crash only"
        )
    with pytest.raises(UsageError, match="unknown contract"):
        aifuzz.check_pass(case, lambda module: module, contract="exact")


@pytest.mark.parametrize("step", ["MetaScheduleTuneTIR", "RunCodegen", "os", "Fold.Constant"])
def test_a_stored_program_cannot_ask_for_more_than_a_rewrite(step):
    program = definition(next(instances("product_of_sum")))
    with pytest.raises(InvalidProgram, match="not allowed"):
        storage.check(replace(program, steps=(n.Step(step),)))


SUITE = """
import tvm
from tvm import relax
from tvm.relax.transform import DeadCodeElimination
from tvm.script import ir as I, relax as R

def test_two_blocks_and_large_shapes():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((64, 512), "float32"), a: R.Tensor((512, 256), "float32")):
            y = R.nn.relu(x)
            with R.dataflow():
                z = R.matmul(y, R.add(a, a))
                R.output(z)
            return z

    tvm.transform.Sequential([relax.transform.ExpandMatmulOfSum(), relax.transform.TopologicalSort("breadth-first")])(Module)
    relax.build(Module, "llvm")

def test_external_call():
    @I.ir_module
    class Module:
        @R.function
        def entry(x: R.Tensor((4,), "float32")):
            unused = R.exp(x)
            return R.call_pure_packed("library.function", x, ty_args=R.Tensor((4,), "float32"))

    DeadCodeElimination()(Module)
"""
FAULTY = """
import tvm
from tvm import relax

def factory(real, fails):
    @tvm.transform.module_pass(opt_level=0, name="Planted")
    def planted(module, context):
        if fails(module.script()):
            raise RuntimeError("planted")
        return real(module)
    return lambda: planted

relax.transform.ExpandMatmulOfSum = factory(relax.transform.ExpandMatmulOfSum(), lambda text: True)
relax.transform.DeadCodeElimination = factory(
    relax.transform.DeadCodeElimination(), lambda text: "library.function" in text and "R.flatten" in text
)

@aifuzz.stage("high", format="relax", passes=["ExpandMatmulOfSum", "DeadCodeElimination"])
def test_it(case, compiler):
    hypothesis.assume("a pattern from" in case.origin.partition(" after ")[0] and " after " not in case.origin)
    compiler.check(case)
"""


def test_mining_a_suite_and_fuzzing_with_it(project, command):
    (project.path / "suite").mkdir()
    (project.path / "suite/test_passes.py").write_text(SUITE)
    mining = command("mine", "TVM", "suite", cwd=project.path)
    assert mining.status == 0, mining.err
    (path,) = (project.path / ".aifuzz/patterns").glob("*.jsonl")
    programs = {p.passes[0]: msgspec.json.decode(p.program, type=n.Program) for p in mined.read_file(path)}
    # The passes of the build are TVM's doing, and not the test's.
    assert set(programs) == {"ExpandMatmulOfSum", "TopologicalSort", "DeadCodeElimination"}
    assert programs["TopologicalSort"].steps == (n.Step("TopologicalSort", {"order": "breadth-first"}),)
    block = programs["ExpandMatmulOfSum"]
    assert [binding.value.name for binding in block.bindings] == ["add", "matmul"]
    assert max(d for type in block.main.parameters.values() for d in type.shape) <= 8
    assert programs["DeadCodeElimination"].foreign.entry == "entry"
    assert b'"test_passes.py"' in programs["DeadCodeElimination"].foreign.module, "with no folder"

    damaged = mined.PatternRecord(("DeadCodeElimination",), b'{"functions": {}}', "an old test")
    stored = (
        b"\xef\xbb\xbf"
        + path.read_bytes().replace(b"\n", b"\r\n\r\n")
        + b"{\n"
        + msgspec.json.encode(damaged)
    )
    path.write_bytes(stored)
    project.write("import hypothesis\n" + FAULTY)
    project.run("test_it.py", "--aifuzz-examples=150").assert_outcomes(failed=1)

    (finding,) = project.findings
    assert (finding["blame"], finding["ops"]) == (["DeadCodeElimination"], ["flatten", "recorded"])
    assert 'R.call_pure_packed("library.function"' in (project.folders[0] / "program.py").read_text()
    assert subprocess.run([sys.executable, project.folders[0] / "repro.py"]).returncode == 0
    (reason,) = (json.loads(p.read_text()) for p in (path.parent / "set-aside").iterdir())
    assert (reason["subject"], reason["reason"]) == ("tvm", "RuntimeError: planted")
    assert project.report["no_verdict"]["set aside"]
    warnings = "\n".join(project.report["warnings"])
    assert "from an old test is set aside: it has no function main" in warnings
    assert f"of {path.relative_to(project.path)} is set aside" in warnings
    assert path.read_bytes() == stored
