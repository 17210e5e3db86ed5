"""The way from a failure to a finding, with a scripted runner."""

import time

import numpy as np
import pytest
from models import case_of, pairs
from msgspec.structs import replace
from scripted import WRONG, Triage, dtypes, ops

from pytest_aifuzz.core.arrays import pack
from pytest_aifuzz.core.outcome import WRONG_SHAPE, Failure, FailureSite, Observations, Outcome, Verdict
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.reporting.run import RunState
from pytest_aifuzz.results import known
from pytest_aifuzz.results.findings.duplicates import distinct, join_duplicates
from pytest_aifuzz.results.findings.statuses import Statuses

CRASH = Failure(Verdict.CRASH, FailureSite(), "ValueError: no", "ValueError at lower: no")
TYPES = {"float32": "float", "float16": "float16", "float64": "double"}


def product(dtype="float32", first="Abs", n=3):
    kind = TYPES.get(dtype, dtype)
    text = f"({kind}[{n},2] x, {kind}[{n},2] z) => ({kind}[{n},2] y) {{a = {first}(x) m = Mul(a, z) y = Sub(m, z)}}"
    return case_of(text, 20, x=np.arange(2 * n).reshape(n, 2) + 1, z=np.full((n, 2), 3))


def half_product(case):
    return "Mul" in ops(case) and "float16" in dtypes(case)


def negated_product(case):
    return ("Neg", "Mul") in pairs(case)


@pytest.fixture
def triage(tmp_path):
    """Each call is a run with a directory of its own, unless one is named."""
    names = iter(range(100))
    return lambda script, *issues, directory=None, **more: Triage(
        tmp_path / str(directory or next(names)), script, issues, **more
    )


def test_a_later_sighting_is_recognised_in_a_few_runs_and_is_not_saved_again(triage):
    run = triage(half_product)
    first = run.finding(product("float16"))
    assert (first.ops, first.needs) == (("Mul",), ("only for float16; float32 is right",))
    before = run.runner.runs
    assert run.finding(product("float16", "Neg", 5)) == first
    assert run.runner.runs - before <= 4
    assert run.saved == [first]


def test_a_known_bug_is_known_in_another_program_and_leaves_no_folder(triage):
    issue = triage(half_product).issue(product("float16"))
    run = triage(half_product, issue)
    stored = run.sighting(product("float16", "Neg", 4)).stored
    assert (stored.finding.id, stored.known, run.saved) == (issue.id, True, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "case"),
    [
        pytest.param(
            lambda c: half_product(c) or negated_product(c), product(first="Neg"), id="lacks the need"
        ),
        pytest.param(lambda c: "Mul" in ops(c), product("float16"), id="does not go with the need"),
        pytest.param(
            lambda c: half_product(c) and negated_product(c), product("float16", "Neg"), id="old case passes"
        ),
        pytest.param(
            lambda c: half_product(c) or ("Mul" in ops(c) and "int32" in dtypes(c)),
            product("int32"),
            id="spared dtype",
        ),
        pytest.param(
            lambda c: "float16" in dtypes(c) and ops(c) & {"Mul", "Abs"},
            case_of("(float16[2] x) => (float16[2] y) {y = Abs(x)}", x=[1, 2]),
            id="spared operator",
        ),
    ],
)
def test_a_failure_with_the_label_of_a_known_bug_is_new_without_the_evidence(triage, script, case):
    issue = triage(half_product).issue(product("float16"))
    run = triage(lambda c: bool(script(c)), issue)
    stored = run.sighting(case).stored
    assert not stored.known
    assert [finding.id for finding in run.saved] == [stored.finding.id] != [issue.id]


def test_a_known_bug_with_no_needs_does_not_cover_one_that_has_a_need(triage):
    def old(case):
        return "Mul" in ops(case) and dtypes(case) == {"float32"}

    issue = triage(old).issue(product())
    finding = triage(lambda case: old(case) or half_product(case), issue).finding(product("float16"))
    assert finding.id != issue.id
    assert finding.needs == ("only for float16; float32 fails in another way",)


@pytest.mark.parametrize("needs_float16", [False, True])
def test_a_known_wrong_shape_does_not_cover_wrong_values(triage, needs_float16):
    def script(case):
        if "Mul" not in ops(case):
            return False
        has_old_bug = half_product(case) if needs_float16 else case.inputs["x"].flat[0] == 1
        return replace(WRONG, message=WRONG_SHAPE) if has_old_bug else WRONG

    text = "({0}[2] x) => ({0}[2] y) {{y = Mul(x, x)}}"
    issue = triage(script).issue(case_of(text.format("float16" if needs_float16 else "float"), x=[1, 2]))
    stored = triage(script, issue).sighting(case_of(text.format("float"), x=[3, 2])).stored
    assert (stored.known, stored.finding.failure.message) == (False, "wrong values")


def test_one_error_is_one_bug_whether_or_not_a_tensor_has_the_name_of_a_variable_in_it(triage):
    def script(case):
        variable = "_" if "x" in case.inputs else "x"
        return "Mul" in ops(case) and replace(
            CRASH, key=f"ValueError at lower: IsFloat({variable}.type) is false"
        )

    run = triage(script)
    first = run.finding(case_of("(float[2] x) => (float[2] y) {y = Mul(x, x)}", x=[1, 2]))
    assert run.finding(case_of("(float[2] data) => (float[2] y) {y = Mul(data, data)}", data=[1, 2])) == first


def test_a_known_case_that_gives_other_wrong_outputs_than_it_did_is_no_evidence(triage):
    def giving(value):
        seen = Observations(outputs=[pack(np.array([value], "float32"))])
        return lambda case: "Mul" in ops(case) and Outcome(Verdict.MISMATCH, WRONG, observations=seen)

    issue = triage(giving(1)).issue(product())
    assert triage(giving(1.00001), issue).sighting(product()).stored.known
    stored = triage(giving(2), issue).sighting(product()).stored
    assert (stored.known, stored.finding.distinct_from) == (False, (issue.id,))


def test_what_still_fails_without_the_need_is_another_finding(triage):
    def script(case):
        return CRASH if half_product(case) else negated_product(case)

    issue = triage(lambda case: half_product(case) and CRASH).issue(product("float16"))
    run = triage(script, issue)
    result = run.result(product("float16", "Neg"))
    assert result.sighting.stored.known
    (hidden,) = run.triager.hidden_by(result, RunOptions(), until=np.inf)
    assert (hidden.sighting.stored.known, hidden.sighting.stored.finding.ops) == (False, ("Mul", "Neg"))


@pytest.mark.parametrize("skipped", [False, True])
def test_the_rest_of_a_case_is_run_as_in_production_only_if_the_whole_was_to_be(triage, skipped):
    run = triage(half_product)
    result = run.result(product("float16"))
    assert not list(run.triager.hidden_by(result, RunOptions(skip_production=skipped), until=np.inf))
    assert run.runner.last_options.skip_production is skipped


def test_a_saved_finding_that_no_longer_fails_does_not_stand_for_a_new_bug(triage):
    old = triage(half_product, directory="kept").finding(product("float16"))
    run = triage(negated_product, directory="kept")
    new = run.finding(product(first="Neg"))
    assert sorted(run.saved, key=lambda finding: finding.nodes) == [old, new]


def test_a_bug_that_all_operators_share_is_one_finding(triage):
    def script(case):
        return bool(ops(case) - {"Identity"}) and "int64" in dtypes(case)

    run = triage(script)
    cases = [
        case_of(f"(int64[2] x) => (int64[2] y) {{y = {call}}}", x=[1, 2])
        for call in ("Neg(x)", "Mod(x, x)", "Sign(x)")
    ]
    assert len({run.finding(case).id for case in cases}) == 1


def test_a_bug_in_folding_is_one_finding_whatever_the_operator_and_the_symptom(triage):
    def script(case):
        graph = case.program.graph
        constants, outputs = {t.name for t in graph.initializer}, {info.name for info in graph.output}
        read = {name for node in graph.node for name in node.input}
        for node in graph.node:
            if (
                constants.issuperset(node.input)
                and outputs & set(node.output)
                and (read - outputs) & set(node.output)
            ):
                return CRASH if node.op_type == "TopK" else WRONG
        return False

    top = "() => (int64[1] i, float[1] y) <float[2] c = {1, 2}, int64[1] k = {1}> {v, i = TopK(c, k) y = Neg(v)}"
    split = "() => (float[1] b, float[1] y) <float[2] c = {1, 2}> {a, b = Split(c) y = Neg(a)}"
    issue = triage(script).issue(case_of(top))
    assert triage(script, issue).sighting(case_of(split)).stored.known


def test_a_run_lists_a_finding_with_a_later_one_that_needs_less(triage):
    def script(case):
        """Dilations are the trigger, and an extent of 4 shows that only with strides."""
        names = {attribute.name for node in case.program.graph.node for attribute in node.attribute}
        return "dilations" in names and ("strides" in names or case.inputs["x"].shape[-1] > 4)

    def pool(attributes, extent):
        text = f"(float[2,2,{extent}] x) => (float[2,2,n] y) {{y = MaxPool<kernel_shape = [2], {attributes}>(x)}}"
        return case_of(text, 20, x=np.ones((2, 2, extent)))

    fuzzing, run = triage(script), RunState(seed=0)
    narrow, wide = (
        fuzzing.sighting(case).stored
        for case in (pool("dilations = [2], strides = [2]", 4), pool("dilations = [2]", 9))
    )
    for stored in (narrow, wide):
        run.findings[stored.finding.id] = stored
        join_duplicates(run, stored)
    assert (list(run.findings), run.duplicates_of(wide.finding.id)) == (
        [wide.finding.id],
        [narrow.finding.id],
    )
    assert list(distinct([narrow, wide], Statuses([], [])).kept) == [wide.finding.id]


def without_trigger(issue):
    """The entry as the last release wrote it, whose id is its label."""
    stored = known.unpack(issue)
    finding = replace(stored.finding, id=stored.finding.signature.id, trigger=None, needs=())
    return replace(issue, id=finding.id, reproducer=known.pack(finding, stored.files))


def test_an_entry_with_no_needs_on_record_keeps_its_own_bug_known_and_no_other(triage):
    issue = without_trigger(triage(half_product).issue(product("float16")))
    run = triage(lambda case: half_product(case) or negated_product(case), issue)
    assert run.sighting(product("float16", n=5)).stored.finding.id == issue.id
    assert not run.sighting(product(first="Neg")).stored.known


def test_an_entry_without_a_reproducer_matches_by_its_id_or_its_label(triage):
    finding = triage(half_product).finding(product("float16"))
    for id in (finding.id, finding.signature.id):
        assert (
            triage(half_product, known.Issue(reason="old", id=id)).sighting(product("float16")).stored.known
        )
    other = triage(lambda case: "Mul" in ops(case), known.Issue(reason="old", id=finding.id))
    assert not other.sighting(product()).stored.known


@pytest.mark.parametrize(
    ("base", "verdict", "regression"),
    [
        pytest.param(half_product, Verdict.OLD, None, id="fails alike"),
        pytest.param(lambda case: False, Verdict.MISMATCH, True, id="is right"),
        pytest.param(
            lambda case: half_product(case) and CRASH, Verdict.MISMATCH, False, id="fails otherwise"
        ),
        pytest.param(lambda case: Outcome(Verdict.UNSUPPORTED), Verdict.MISMATCH, False, id="declines"),
        pytest.param(lambda case: Outcome(Verdict.ERROR), Verdict.MISMATCH, False, id="cannot judge"),
    ],
)
def test_only_a_base_that_fails_in_the_same_way_excuses_a_failure(triage, base, verdict, regression):
    run = triage(half_product, base=base)
    result = run.result(product("float16"))
    assert result.outcome.verdict is verdict
    assert [finding.regression for finding in run.saved] == ([] if regression is None else [regression])
    assert (run.runner.runs == 2) == (verdict is Verdict.OLD)


def test_a_base_that_is_ended_from_outside_once_excuses_nothing(triage):
    killed = Failure(Verdict.CRASH, FailureSite(), "killed by SIGTERM", signal=15)
    outcomes = iter([Outcome(Verdict.CRASH, killed, signal_was_sent=True)])
    assert (
        triage(half_product, base=lambda case: next(outcomes, False)).finding(product("float16")).regression
    )


def test_a_regression_fails_whatever_the_known_issues_say(triage):
    issues = triage(half_product).issue(product("float16")), known.Issue(reason="all", ops=("Mul",))
    run = triage(half_product, *issues, base=lambda case: False)
    stored = run.sighting(product("float16")).stored
    assert (stored.fails_the_run, stored.finding.regression) == (True, True)
    assert [finding.regression for finding in run.saved] == [True]


def test_a_regression_is_not_shrunk_into_an_old_bug(triage):
    def old(case):
        return ops(case) == {"Mul"}

    finding = triage(lambda case: old(case) or negated_product(case), base=old).finding(product(first="Neg"))
    assert (finding.ops, finding.regression) == (("Mul", "Neg"), True)


def test_a_base_that_fails_now_and_then_has_the_bug_too(triage):
    turns = iter(range(10**6))
    run = triage(half_product, base=lambda case: half_product(case) and next(turns) % 2 == 1)
    assert (run.result(product("float16")).outcome.verdict, run.saved) == (Verdict.OLD, [])


def test_past_the_budget_a_failure_is_still_identified_if_the_result_depends_on_it(triage):
    issue = triage(half_product).issue(product("float16"))
    run = triage(lambda case: half_product(case) or negated_product(case), issue)
    run.runner.cutoff = time.monotonic() - 1
    assert run.sighting(product("float16")).stored.known
    assert run.finding(product(first="Neg")).shrunk
    assert run.result(product(first="Neg", n=4)).outcome.verdict is Verdict.INTERRUPTED


def test_past_the_budget_a_first_failure_is_saved_as_it_is(triage):
    run = triage(half_product)
    run.runner.cutoff = time.monotonic() - 1
    assert run.sighting(product("float16")).stored.fails_the_run
    assert [(finding.shrunk, finding.nodes) for finding in run.saved] == [(False, 3)]


@pytest.mark.parametrize(("bound", "findings"), [(3, 1), (None, 2)])
def test_a_flaky_failure_is_an_earlier_signal_only_if_it_has_its_need(tmp_path, bound, findings):
    def shape_of(attribute, rows):
        text = f"(float[{rows},3] x) => (int64[?] y) {{y = Shape{attribute}(x)}}"
        return case_of(text, 20, x=np.ones((rows, 3)))

    killed = Failure(Verdict.CRASH, FailureSite(), "killed by SIGSEGV", "frame", signal=11)
    unlucky = [shape_of(f"<end = {bound}>" if bound else "", rows=5)]
    flaky_case = unlucky[0]

    def script(case):
        if case is flaky_case:
            return bool(unlucky and unlucky.pop())
        return any(a.i > 3 for node in case.program.graph.node for a in node.attribute) and killed

    triage = Triage(tmp_path, script)
    triage.finding(shape_of("<end = 9>", rows=2))
    triage.finding(flaky_case)
    assert len(triage.saved) == findings
