"""The four steps of `aifuzz llm`, with a scripted model."""

# ruff: noqa: F811

import json
import random
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from llm_server import llm, one_child, server, store  # noqa: F401

from pytest_aifuzz.core.errors import InvalidProgram
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.llm import constraint_store
from pytest_aifuzz.llm.duplicates import fingerprint
from pytest_aifuzz.llm.prompts import notation, specifications
from pytest_aifuzz.llm.sources.claims import Claim, Fact
from pytest_aifuzz.llm.steps import seeds
from pytest_aifuzz.llm.steps.constraints import cross_check
from pytest_aifuzz.llm.validation import ValidationError, Validator
from pytest_aifuzz.stages.low.tir import llm_store, shipped
from pytest_aifuzz.stages.low.tir.library import TirPatternLibrary
from pytest_aifuzz.stages.low.tir.pattern import TirPattern
from pytest_aifuzz.stages.low.tir.seed import TirSeed
from pytest_aifuzz.stages.low.tir.synthesis import TirSynthesiser

pytestmark = pytest.mark.needs("tvm", "openai")
DIRECTORY = Path(".aifuzz")
OPERATOR_TESTS = """
def test_softmax():
    x = relax.Var("x", R.Tensor((2, 3), "float32"))
    whole = relax.Var("x", R.Tensor((2, 3), "int32"))
    _check_inference(bb, relax.op.nn.softmax(x, axis=-2), None)
    _check_inference(bb, relax.op.nn.softmax(x, temperature=2), None)
    _check_inference(bb, relax.op.nn.softmax(whole), None)
    with pytest.raises(ValueError):
        _check_inference(bb, relax.op.nn.softmax(x, axis=17), None)
open("ran", "w")
"""
PASS_TESTS = """
def test_it():
    @T.prim_func
    def before(A: T.Buffer((77,), "float32")):
        for i in T.unroll(77):
            A[i] = 0
    @T.prim_func
    def expected(A: T.Buffer((88,), "float32")):
        A[0] = 0
    tvm.tirx.transform.UnrollLoop()(before)
"""


@pytest.fixture
def checkout(tmp_path):
    for name, text in {
        "tests/python/relax/test_op_nn.py": "\ufeff" + OPERATOR_TESTS.replace("\n", "\r\n"),
        "tests/python/relax/test_op_broken.py": "relax.op.nn.softmax(",
        "tests/python/tirx-transform/test_tir_transform_unroll_loop.py": PASS_TESTS,
    }.items():
        (path := tmp_path / "tvm" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


def pattern(*edits, **fields):
    return {"precondition": [], "edits": list(edits), "configuration": [], "target": "cpu", **fields}


@pytest.mark.usefixtures("checkout")
def test_constraints_are_checked_against_each_other_and_tvm(llm, server):
    run = llm("constraints --op NN.softmax --checkout tvm", {"dtypes": ["float16", "int8"], "ranks": [3]})
    assert run.status == 0
    found = constraint_store.read(DIRECTORY)["nn.softmax"]
    kept, dropped = ({str(each): each for each in group} for group in (found.kept, found.dropped))
    assert kept["dtype float16"].sources == ("docstring", "model", "onnx")
    assert {"signature", "docstring", "topi", "onnx", "tests"} == set(kept["parameter axis"].sources)
    assert {"axis=-2", "no dtype int32", "rank 3"} <= set(kept)
    assert set(dropped) == {"parameter temperature", "dtype int32", "dtype int8"}
    assert "axis=17" not in kept
    assert re.search(
        r"dropped dtype int32 \(from tests\): TVM refuses: .*float dtype.*docstring, onnx", run.out
    )
    assert re.search(r"model +2 of 3 claims kept", run.out)
    assert "test_op_broken.py is left out" in run.err
    assert "Computes softmax" in server.question()
    assert found.model == "mock"
    assert not Path("ran").exists()


def test_what_cannot_be_probed_needs_two_sources_and_no_dissent():
    class Silent:
        def refusal(self, *_):
            return None

    one, two, disputed = (Fact("rank", rank) for rank in "123")
    said = [
        Claim("a", one),
        *(Claim(s, fact) for s in "ab" for fact in (two, disputed)),
        Claim("c", disputed, False),
    ]
    kept, dropped = cross_check(said, Silent())
    assert [each.fact for each in kept] == [two]
    assert [each.fact for each in dropped] == [one, disputed, disputed]


def test_a_seed_is_asked_only_under_its_constraints(llm):
    llm("constraints --op abs", model="")
    path = DIRECTORY / "llm/constraints/abs.json"

    def dtypes():
        known = constraint_store.read(DIRECTORY)["abs"]
        return {specifications.draw(known, random.Random(k)).parameters["A"].dtype for k in range(20)}

    assert "int32" in dtypes()
    data = json.loads(path.read_text())
    refusal = {"fact": {"kind": "dtype", "subject": "int32"}, "holds": False, "sources": ["tests"]}
    data["constraints"]["kept"].append(refusal)
    path.write_bytes(b"\xef\xbb\xbf\r\n" + json.dumps(data, indent=1).replace("\n", "\r\n").encode())
    assert "int32" not in dtypes()
    for text, problem in (
        (json.dumps(data | {"schema": 2}), "needs a newer"),
        (json.dumps(data).replace('"tvm": "', '"tvm": "9'), "holds for TVM 9"),
        ("{", "set aside"),
    ):
        path.write_text(text)
        run = llm("seeds")
        assert run.status == 2
        assert problem in run.err
        assert "run `aifuzz llm constraints` first" in run.err
        assert path.read_text() == text


def test_a_seed_is_repaired_with_the_reason_and_becomes_a_template(llm, server):
    llm("constraints --op sin", model="")
    hostile = store("__import__('os').mkdir('ran')")
    run = llm("seeds -n 1 --repairs 3", hostile, store("A[{}]"), store("sin(A[{}])"))
    assert "accepted 1 of 1 seed, 1 of them after a repair; 1 new" in run.out
    assert "3 answers, 300 tokens in and 30 out" in run.out
    assert "no scalar function" in server.question(1)
    assert "but sin(A) gives" in server.question(2)
    assert server.requests[0]["response_format"]["json_schema"]["strict"]
    (seed,) = llm_store.read(DIRECTORY, TirSeed)
    assert (seed.operator, seed.model, seed.formula) == ("sin", "mock", "sin(A)")
    assert "M = T.int32()" in seed.source
    assert not Path("ran").exists()

    again = llm("seeds -n 1 --repairs 3")
    assert "accepted 1 of 1 seed, 1 of them after a repair; 0 new" in again.out
    assert "0 answers, 0 tokens in and 0 out; 3 more from the cache" in again.out
    copy = llm("seeds -n 1 --repairs 0", store("sin(A[{}])"), model="other")
    assert (copy.status, "refused: duplicate 1" in copy.out) == (125, True)
    assert llm_store.read(DIRECTORY, TirSeed) == [seed]


@pytest.mark.usefixtures("one_child")
def test_a_kernel_that_is_right_only_on_whole_numbers_is_refused():
    parameters = dict.fromkeys("AY", notation.BufferType(("16",), "float32"))
    source = notation.script([notation.IndexStore("Y[i]", "none", "A[i]")], parameters)
    with closing(Validator()) as validator, pytest.raises(ValidationError, match=r"but floor\(A\) gives"):
        validator.seed(TirSeed(name="", operator="floor", source=source, formula="floor(A)"))


def test_a_seed_in_free_text(llm, server):
    def kernel(value, name="A"):
        def answer(request):
            asked = [m["content"] for m in request["messages"] if m["content"].startswith("sigmoid")][-1]
            head = re.search(r"(?s)```python\n(.*?)\n```", asked)[1].replace("A:", f"{name}:")
            extents = re.search(r"T.Buffer\(\((.*?),?\)", head)[1]
            loops = ", ".join(f"i{k}" for k in range(extents.count(",") + 1))
            body = f"    for {loops} in T.grid({extents}):\n        Y[{loops}] = {value.format(loops)}"
            return f"<think>```no```</think>Here it is:\n```python\nimport tvm\n{head}\n{body}\n```\nEnjoy."

        return answer

    llm("constraints --op sigmoid", model="")
    answers = (
        kernel('T.call_extern("float32", "getpid")'),
        kernel("X[{}]", "X"),
        kernel("1 / (1 + T.exp(-A[{}]))"),
    )
    assert llm("seeds -n 1 --free-text", *answers).status == 0
    assert "T.call_extern is not on the allow-list" in server.question(1)
    assert "the signature must be main(A: " in server.question(2)
    assert "response_format" not in server.requests[0]
    assert "Valid dtypes include float16, float32, float64." in server.question(0)
    assert "T.exp" in llm_store.read(DIRECTORY, TirSeed)[0].source


@pytest.mark.usefixtures("one_child")
def test_the_examples_of_the_notation_are_right():
    with closing(Validator()) as validator:
        for wanted, answer in seeds.EXAMPLES:
            source = notation.script(answer.stores, wanted.parameters)
            assert (
                "T.sblock"
                in validator.seed(TirSeed(name="", operator="", source=source, formula=wanted.formula)).source
            )


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        (("Y[i]", "none", "A[i, k]"), '"reduce" must be one of'),
        (("Y[i]", "sum", "A[i]"), "as in A[i, j]"),
        (("Y[i + 1]", "sum", "A[i, k]"), "one plain index"),
        (("Y[i]", "sum", "B[i]"), "there is no buffer B"),
        (("Y[i]", "sum", "A[i, r + 1]"), 'no extent in "ranges"'),
        (("Y[i]", "sum", "A[i, r + 1]", "r < 3):\n import os"), "is no range"),
        (("Y[i]", "sum", "A[i, k]\nimport os"), "not Python"),
        (("Y[i]", "sum", "-" * 2000 + "A[i, k]"), "nests deeper|not Python"),
    ],
)
def test_bad_notation_is_refused_in_its_own_terms(fields, problem):
    parameters = {
        "A": notation.BufferType(("M", "N"), "float32"),
        "Y": notation.BufferType(("M",), "float32"),
    }
    with pytest.raises(InvalidProgram, match=problem.replace("[", r"\[")):
        notation.script([notation.IndexStore(*fields)], parameters)


def test_no_example_computes_the_operator_that_is_asked_for(llm, server):
    llm("constraints --op matmul,tanh", model="")
    for operator in ("matmul", "tanh"):
        llm(f"seeds -n 1 --repairs 0 --op {operator}", "")
    for number, (own, other) in enumerate([("A @ B", "tanh(A["), ("tanh(A[", "A @ B")]):
        assert own not in server.prompt(number)
        assert other in server.prompt(number)


def test_a_seed_with_other_names_is_a_copy():
    original = next(seed for seed in shipped.seeds() if seed.name == "matmul")

    def changed(old, new):
        source = re.sub(old, new, original.source)
        assert source != original.source
        return fingerprint(TirSeed(name="", operator="", source=source))

    assert (
        changed(r"\bC\b", "Out")
        == changed("vk", "r")
        == fingerprint(original)
        != changed(r"\] \* B", "] + B")
    )


@pytest.mark.usefixtures("checkout")
def test_patterns_come_from_the_documentation_and_must_fire_their_pass(llm, server):
    copy = pattern({"do": "split", "factor": 8}, {"do": "unroll", "loop": "inner"})
    setting = {"key": "tirx.UnrollLoop.auto_max_step", "value": 64}
    good = pattern(
        {"do": "split", "loop": "innermost", "factor": 2}, {"do": "noalias"}, configuration=[setting]
    )
    answers = pattern({"do": "explode"}), pattern({"do": "noalias"}), copy, good
    run = llm("patterns -n 1 --pass unrollloop --checkout tvm --repairs 3", *answers, model="analyst")
    assert run.status == 0
    for text in ("Unroll the constant loop", "T.unroll(77)", "def after_unroll", "auto_max_step"):
        assert text in server.question(0)
    assert "88" not in server.question(0)
    for number, text in enumerate(
        ("unknown edit 'explode'", "UnrollLoop leaves the mutant", "exists already"), 1
    ):
        assert text in server.question(number)
    (made,) = llm_store.read(DIRECTORY, TirPattern)
    assert (made.target, made.model) == ("UnrollLoop", "analyst")
    assert made.config == {"tirx.UnrollLoop": {"auto_max_step": 64}}
    assert 'vthread.x"' in server.prompt(0)
    assert [message["role"] for message in server.requests[0]["messages"]].count("assistant") == 3

    llm("patterns -n 1 --pass InjectVirtualThread --repairs 0", "")
    assert 'vthread.x"' not in server.prompt()

    edits = {"block": "C", "edits": [{"do": "split", "factor": 2}]}
    run = llm("mutate -n 1 --op matmul", edits, model="coder")
    assert "patterns: 1 of your own and 0 shipped" in run.err
    (mutant,) = llm_store.read(DIRECTORY, llm_store.Mutant)
    assert (mutant.model, mutant.program.config) == ("coder", made.config)


def test_a_mutant_is_repaired_and_then_fuzzed(llm, server):
    def edits(*verbs, block="C"):
        return {"block": block, "edits": [{"do": verb} for verb in verbs]}

    answers = edits("vectorize", block="Z"), edits("noalias"), edits("split", "vectorize")
    run = llm("mutate -n 1 --pass VectorizeLoop --op greater", *answers)
    assert "accepted 1 of 1 mutant, 1 of them after a repair" in run.out
    assert "a block of C" in server.question(1)
    assert "VectorizeLoop leaves the mutant as it is" in server.question(2)
    (mutant,) = llm_store.read(DIRECTORY, llm_store.Mutant)
    synthesiser = TirSynthesiser(Selection(), TirPatternLibrary(DIRECTORY))
    origins = [getattr(synthesiser.case(random.Random(k)), "origin", "") for k in range(12)]
    assert any(f"the mutant {mutant.name}, by mock" in origin for origin in origins)


def test_a_mutant_in_free_text_gets_tvms_error(llm, server):
    def changed(step, old="", new=""):
        def answer(request):
            asked = [m["content"] for m in request["messages"] if "pass UnrollLoop" in m["content"]][-1]
            kernel = re.search(r"(?s)```python\n(.*?)```", asked)[1]
            return f"```\n# step: {step}\n{kernel.replace(old, new)}```"

        return answer

    unroll = "sch.unroll(sch.get_loops('C')[-1])"
    answers = (
        changed("sch.compute_inline(sch.get_sblock('C'))"),
        changed(unroll, " > ", " < "),
        changed(unroll),
    )
    assert llm("mutate -n 1 --free-text --pass UnrollLoop --op greater", *answers).status == 0
    assert "TVM refuses sch.compute_inline" in server.question(1)
    assert "but A > B gives" in server.question(2)
    assert llm_store.read(DIRECTORY, llm_store.Mutant)[0].program.steps == (unroll,)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("constraints --op conv", "unknown operator 'conv'"),
        ("constraints --checkout .", "no checkout of TVM"),
        ("seeds --op exp", "no constraints for exp"),
        ("patterns --pass Nothing", "unknown pass 'Nothing'"),
        ("mutate -n 0", "invalid number '0'"),
        ("mutate --temperature nan", "invalid temperature"),
        ("mutate --local", "either --url or --local"),
        ("mutate --pass LowerInitBlock --op sigmoid,greater --dir /dev/null/x", "cannot write"),
        ("mutate --pass LowerThreadAllreduce --op greater", "none of these patterns fits"),
    ],
)
def test_bad_usage_is_named_before_a_model_is_asked(llm, server, line, problem):
    run = llm(line)
    assert (run.status, server.requests) == (2, [])
    assert problem in run.err


def test_the_command_loads_no_client_library():
    heavy = ["openai", "transformers", "torch", "tvm"]
    code = f"import sys, pytest_aifuzz.cli.commands.llm_steps; sys.exit(str(set(filter(sys.modules.get, {heavy}))))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == "set()\n"
