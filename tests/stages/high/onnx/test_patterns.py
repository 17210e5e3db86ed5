"""The shipped patterns, against the compilers that they aim at."""

import json
import random
import subprocess
import sys
from functools import cache

import onnx
import pytest

import aifuzz
from pytest_aifuzz.compilers.onnxruntime.passes import OPT_IN_RULES, RULES
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.backend import Setup
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.oracles.verdicts import judge
from pytest_aifuzz.programs.onnx.generation.builder import Builder
from pytest_aifuzz.programs.onnx.generation.seeds import OPSETS
from pytest_aifuzz.stages.high.onnx.patterns import PATTERNS, VENDOR_PATTERNS, instantiate

#: OpenVINO takes ten times as long to compile.
SAMPLES = {"onnxruntime": 16, "openvino": 4}


def instances(pattern, count, stray):
    rng, found = random.Random(0), []
    opsets = [opset for opset in OPSETS if opset in pattern.opsets]
    for _ in range(count * 4):
        if len(found) < count and (
            one := instantiate(pattern, Builder(rng, rng.choice(opsets), Selection()), stray)
        ):
            found.append(one)
    assert len(found) == count, pattern.name
    return found


@pytest.fixture(scope="module")
def backends():
    """OpenVINO starts threads, so it is kept out of this process, which other tests fork."""
    made = cache(
        lambda name: registry.load_backend(name, Setup(sys.executable if name == "openvino" else None))
    )
    yield made
    made("openvino").close()


@cache
def fired_by(pattern, backends):
    """For each of some canonical instances, the passes that fired."""
    compiler = aifuzz.Compiler(backends(pattern.compiler))
    cases = [one.graph.to_case("") for one in instances(pattern, SAMPLES[pattern.compiler], stray=False)]
    outcomes = [judge(compiler.check, case, RunContext(RunOptions(fast_settings=True))) for case in cases]
    return [set(outcome.observations.fired.get(pattern.compiler, ())) for outcome in outcomes]


def test_names_are_distinct():
    names = [pattern.name for pattern in (*PATTERNS, *VENDOR_PATTERNS)]
    assert len(set(names)) == len(names)


def test_instances_are_valid_and_many_but_not_all_stray():
    drawn = [one for pattern in PATTERNS for one in instances(pattern, 10, stray=True)]
    for one in drawn:
        onnx.checker.check_model(one.graph.to_case("").program, full_check=True)
    assert 0.3 < sum(one.strayed for one in drawn) / len(drawn) < 0.6


def test_at_another_opset_an_instance_is_valid_and_counts_as_strayed():
    rng = random.Random(0)
    pairs = [(p, opset) for p in PATTERNS for opset in (11, 12, 18, 26) if opset not in p.opsets]
    drawn = [instantiate(p, Builder(rng, opset, Selection())) for p, opset in pairs * 4]
    assert any(drawn)
    for one in filter(None, drawn):
        assert one.strayed
        onnx.checker.check_model(one.graph.to_case("").program, full_check=True)


@pytest.mark.parametrize(
    "pattern",
    [
        pytest.param(p, id=p.name, marks=pytest.mark.needs(p.compiler))
        for p in (*PATTERNS, *VENDOR_PATTERNS)
        if p.targets
    ],
)
def test_each_pattern_fires_its_target(pattern, backends):
    fired = fired_by(pattern, backends)
    assert sum(not passes.isdisjoint(pattern.targets) for passes in fired) >= 0.75 * len(fired)


@pytest.mark.needs("onnxruntime")
def test_the_library_reaches_every_rule_and_most_transformers(backends):
    patterns = [pattern for pattern in PATTERNS if pattern.compiler == "onnxruntime" and pattern.targets]
    fired = {name for pattern in patterns for passes in fired_by(pattern, backends) for name in passes}
    watched = set(backends("onnxruntime").watched_passes("onnx"))
    assert {*RULES, *OPT_IN_RULES, *(name for p in patterns for name in p.targets)} <= fired <= watched
    assert len(fired - {*RULES, *OPT_IN_RULES}) >= 42


FUSED_INTO = {
    "hard_sigmoid": {"HSigmoid"},
    "hard_swish": {"HSwish"},
    "softplus_or_mish": {"SoftPlus", "Mish"},
    "swish_by_division": {"Swish"},
    "written_out_softmax": {"Softmax"},
    "mean_variance": {"MVN"},
    "unit_length": {"NormalizeL2"},
    "clamp": {"Clamp"},
    "leaky_relu": {"PRelu"},
    "parametric_relu": {"PRelu"},
    "channel_shuffle": {"ShuffleChannels"},
    "pixel_shuffle": {"DepthToSpace"},
    "reduced_twice": {"Reduce"},
}
LEFT_OVER = """
import json, pathlib
from pytest_aifuzz.compilers.openvino import driver
driver.load()
import openvino
from openvino._offline_transformations import apply_moc_transformations

core, left = openvino.Core(), {}
for path in pathlib.Path().glob("*.onnx"):
    model = core.read_model(path)
    compiled = core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": 1}).get_runtime_model()
    layers = [op.get_rt_info()["layerType"].astype(str) for op in compiled.get_ordered_ops()]
    # Elementwise operators hide inside generated kernels, so those are looked for before compiling.
    apply_moc_transformations(model, False)
    operators = [op.get_type_name() for op in model.get_ordered_ops()]
    plumbing = ("Parameter", "Constant", "Result", "Input", "Const", "Output")
    left[path.stem] = [[name for name in names if name not in plumbing] for names in (layers, operators)]
print(json.dumps(left))
"""


@pytest.mark.needs("openvino")
def test_patterns_for_a_group_of_matchers_become_one_operator(tmp_path):
    """The group's name does not say which of them fired."""
    for pattern in PATTERNS:
        if "CommonFusions" in pattern.targets:
            (one,) = instances(pattern, 1, stray=False)
            onnx.save(one.graph.to_case("").program, tmp_path / f"{pattern.name}.onnx")
    left = json.loads(subprocess.check_output([sys.executable, "-c", LEFT_OVER], cwd=tmp_path))
    assert set(left) == set(FUSED_INTO)
    for name, wanted in FUSED_INTO.items():
        assert any([op] in left[name] for op in wanted), (name, left[name])


@pytest.mark.needs("openvino")
def test_openvino_reports_only_passes_that_tell_something(backends, capfd):
    backend = backends("openvino")
    watched = set(backend.watched_passes("onnx"))
    assert {name for p in PATTERNS if p.compiler == "openvino" for name in p.targets} <= watched
    outcome = judge(aifuzz.Compiler(backend).check, load_format("onnx").trivial(), RunContext())
    assert not outcome.observations.fired["openvino"]
    assert "PassManager" not in capfd.readouterr().out
