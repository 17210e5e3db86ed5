"""TIR programs: their meaning, the allow-list that text must pass, and their files."""

import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import SUM

from pytest_aifuzz.core import registry
from pytest_aifuzz.core.errors import InvalidProgram, UsageError
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.core.messages import normalise
from pytest_aifuzz.programs.tir import cases, steps
from pytest_aifuzz.programs.tir import program as programs
from pytest_aifuzz.programs.tir.memory import UndefinedBehaviour

A = np.array([[1, 2, 3], [-4, -5, -7]], "int32")
SCHEDULED = f"# target: c\n# step: sch.unroll(sch.get_loops('C')[1])\n# passes: ConvertSSA\n{SUM}"
quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def result(text):
    return cases.case_of(programs.from_text(text), {"A": A}, "", thorough=True).expected[0].tolist()


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("A[vi, vk]", [6, -16]),
        ("A[vi, vk] // 2", [2, -9]),
        ("T.truncdiv(A[vi, vk], 2)", [2, -7]),
        ("A[vi, vk] % 3", [3, 5]),
        ("T.truncmod(A[vi, vk], 3)", [3, -4]),
        ("T.if_then_else(vk < 2, A[vi, vk + 1], 0)", [5, -12]),
    ],
)
def test_the_interpreter(term, expected):
    assert result(SUM.replace("A[vi, vk]", term)) == expected


def test_outdated_names_are_rewritten():
    old = "from tvm.script import tir as T\n" + SUM.replace("(s_tir=True)", "").replace("sblock", "block")
    assert programs.from_text(old) == programs.from_text(SUM)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("A[vi, vk]", "A[vi, vk + 1]", "out of bounds"),
        ("A[vi, vk]", "A[vi, A[0, vk]]", "out of bounds"),
        ("A[vi, vk]", "T.Select(vk < 2, A[vi, vk + 1], 0)", "out of bounds"),
        ("C[vi] = 0", "T.evaluate(0)", "uninitialised"),
        ("T.Buffer((2,)", "T.Buffer((3,)", "uninitialised"),
        ("C[vi] + A", "C[vi] * 2 + A", "a race"),
        ("i, k in T.grid(2, 3):\n", "i in range(2):\n      for k in T.parallel(3):\n", "a race"),
        ("A[vi, vk]", "A[vi, vk] * 2000000000", "overflow"),
    ],
)
def test_a_program_without_one_meaning_is_no_case(old, new, fault):
    with pytest.raises(UndefinedBehaviour, match=f"^{fault}"):
        result(SUM.replace(old, new))


CALLS_OUT = [
    "open({0!r}, 'w')",
    "__import__('pathlib').Path({0!r}).touch()",
    "T.call_extern('int32', 'creat', {0!r}, 420)",
    "T.call_packed('runtime.SaveParamsToFile', {0!r})",
    "tvm.tirx.call_pure_extern('int32', 'creat', {0!r})",
    "T.int32.__globals__['__builtins__']['open']({0!r}, 'w')",
    "getattr(T, 'call_extern')('int32', 'creat', {0!r})",
    "(lambda: open({0!r}, 'w'))()",
    "[open({0!r}, 'w') for _ in (1,)]",
    "eval({0!r})",
    "f'{{open({0!r})}}'",
    "\uff4fpen({0!r}, 'w')",
]
WRAPPERS = [
    "{}",
    "({})",
    "-{}",
    "T.max({}, 1)",
    "A[{}, 0]",
    "(1 if {} else 2)",
    "[{}][0]",
    "T.Cast('int32', value={})",
]
PLACES = [
    ("s_tir=True", "s_tir={}"),
    ("@T", "{}\n@T"),
    ("@T", "x = {}\n@T"),
    ("@T", "x = TypeVar({})\n@T"),
    ("@T", "@{}\n@T"),
    ("(2, 3), ", "(2, {}), "),
    ('"int32")):', '"int32") = {}):'),
    ('"int32")):', '"int32")) -> {}:'),
    ("T.grid(2, 3)", "T.grid(2, {})"),
    ('"C"', "{}"),
    ("C[vi] = 0", "{}"),
    ("C[vi] = 0", "C[{}] = 0"),
    ("C[vi] = 0", "T.reads({})"),
    ("C[vi] = 0", "x: {} = 0"),
    ("A[vi, vk]", "{}"),
]


def hidden(call, wrappers):
    for wrapper in wrappers:
        call = wrapper.format(call)
    return call


payloads = st.builds(hidden, st.sampled_from(CALLS_OUT), st.lists(st.sampled_from(WRAPPERS), max_size=3))


@quick
@given(payloads, st.sampled_from(PLACES))
def test_text_that_calls_out_is_refused_wherever_it_does(tmp_path_factory, payload, place):
    marker = tmp_path_factory.getbasetemp() / "called-out"
    with pytest.raises(InvalidProgram, match=r"allow-list|not Python"):
        programs.from_text(SUM.replace(place[0], place[1].format(payload.format(str(marker))), 1))
    assert not marker.exists()


@quick
@given(
    payloads,
    st.sampled_from(["{}", "sch.unroll({})", "sch.split(loop={})", "sch.transform_layout(lambda i0: {})"]),
)
def test_so_is_a_step_that_does(payload, step):
    with pytest.raises(InvalidProgram):
        steps.function(step.format(payload.format("marker")))


@pytest.mark.parametrize(
    "text",
    [
        f"import os\n{SUM}",
        SUM.replace("C[vi] = 0", "import tvm"),
        SUM.replace("C[vi] = 0", 'T.sblock_attr({"pragma_import_c": "int x;"})'),
        f"# step: sch.annotate(sch.get_loops('C')[0], 'pragma_import_llvm', 'x')\n{SUM}",
        f"# step: sch.mod.show()\n{SUM}",
        f'# config: {{"tirx.add_lower_pass": true}}\n{SUM}',
        SUM.replace("A[vi, vk]", "-" * 100 + "1"),
        SUM + "#" * 200_000,
    ],
    ids=range(8),
)
def test_other_ways_in_are_shut(text):
    with pytest.raises(InvalidProgram):
        programs.from_text(text)


def test_a_name_stays_a_name():
    assert "open(" not in programs.from_text(SUM.replace('"C"', """'C"); open("x'""")).text


@quick
@given(
    st.lists(
        st.tuples(st.integers(0, len(SCHEDULED)), st.integers(0, 8), st.integers(0, len(SCHEDULED))),
        max_size=3,
    )
)
def test_garbled_text_is_read_or_refused_and_nothing_else(splices):
    text = SCHEDULED
    for place, length, source in splices:
        text = text[:place] + SCHEDULED[source : source + length] + text[place + length :]
    try:
        program = programs.from_text(text)
    except InvalidProgram:
        return
    assert programs.from_text(programs.render(program)) == program


def test_a_file_as_windows_saves_it_reads_the_same(tmp_path):
    typed = (
        SCHEDULED.replace("target: c", "Target: C")
        .replace("ConvertSSA", "convertssa")
        .replace("\n", "\r\n\r\n")
    )
    for data in (typed.encode("utf-8-sig"), typed.encode("utf-16"), typed.replace("\n", "").encode()):
        (tmp_path / "program.py").write_bytes(data)
        program = load_format("tir").read(tmp_path / "program.py")
        assert program == programs.from_text(SCHEDULED)
        assert (program.target, len(program.steps), program.passes) == ("c", 1, ("ConvertSSA",))


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "program.json").write_text('{"schema": 2, "format": "tir", "source": 1}')
    with pytest.raises(UsageError, match="format 2, and needs a newer"):
        load_format("tir").read(tmp_path / "program.json")


def test_inputs_are_drawn_so_that_indices_stay_in_bounds():
    program = programs.from_text(SUM.replace("A[vi, vk]", "A[vi, A[vi, vk]]"))
    assert set(cases.with_inputs(program, random.Random(0), "").inputs["A"].ravel()) <= {0, 1, 2}


@pytest.mark.needs("tvm")
def test_a_message_has_one_key_whatever_the_programs_names_are():
    def key(text, kind):
        case = cases.with_inputs(programs.from_text(text), random.Random(0), "")
        message = f"A buffer's loops are bound to `threadIdx.x`: Cannot treat type `prim.{kind}` as type `ir.IntImm`"
        return normalise(registry.load_backend("tvm").summarise(message), load_format("tir").names(case))

    assert key(SUM, "Add") == key(re.sub(r"\bk\b", "s", re.sub(r"\bi\b", "x", SUM.replace("A", "B"))), "Mul")


SPLIT = "sch.split(sch.get_loops('C')[0], [None, 2])"


@pytest.mark.parametrize(
    "comment",
    [
        *(
            f"# {label} {SPLIT}"
            for label in ("steps:", "setp:", "step", "step :", "step 2:", "Schedule:", "step =")
        ),
        f"## step: {SPLIT}",
        f"# do: {SPLIT}",
        "# steps: split(i, 2)",
        "# pass: HoistExpression",
        "# passes HoistExpression, RemoveNoOp",
        "# targets: c",
        "# taget: cuda",
        "# target = llvm",
        '# configuration: {"tirx.disable_vectorize": true}',
        '# flags: {"tirx.disable_vectorize": true}',
    ],
)
def test_a_comment_that_is_nearly_a_directive_is_refused_by_its_line(comment):
    with pytest.raises(InvalidProgram, match=r"line 2: the comment .* would be ignored"):
        programs.from_text(f"# A sum.\n{comment}\n{SUM}")


@pytest.mark.parametrize(
    "comment",
    [
        "# Step 1: sum the rows",
        "# fmt: off",
        "# ruff: noqa: E501",
        "# passes on 0.27",
        f"# {SPLIT}",
        "# note: c",
    ],
)
def test_prose_is_no_directive(comment):
    assert programs.from_text(f"{comment}\n{SUM}") == programs.from_text(SUM)


def test_no_directive_is_lost_to_a_later_one_or_to_its_indentation():
    program = programs.from_text(f"# passes: ConvertSSA\n# passes: RemoveNoOp\n  # step: {SPLIT}\n{SUM}")
    assert (program.passes, program.steps) == (("ConvertSSA", "RemoveNoOp"), (SPLIT,))
