"""`aifuzz.testing.check_backend`, with a backend that breaks each rule."""

import itertools
from contextlib import suppress
from importlib import import_module

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import aifuzz
from aifuzz import Pipeline
from pytest_aifuzz.compilers.conformance import behaviour, declaration
from pytest_aifuzz.compilers.onnxruntime import OnnxRuntime

SCRIPT = """
def run(model, inputs):
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model).run(None, inputs)
"""


class Sound(aifuzz.Backend):
    name = "sound"
    module = "onnx"
    requirement = "onnx"

    def run(self, case, pipeline, trace):
        evaluator = ReferenceEvaluator(case.program)
        self.announce(pipeline, trace)
        return self.deliver(evaluator.run(None, case.inputs), case, pipeline)

    def announce(self, pipeline, trace):
        trace.phase("compile")
        trace.fired({"Fold"} - set(pipeline.disabled))
        trace.phase("run")

    def deliver(self, outputs, case, pipeline):
        return outputs

    def passes(self, pipeline):
        return ["Fold"]

    def watched_passes(self, format):
        return ["Fold"]

    def is_unsupported(self, phase, message):
        return message.startswith("NotImplementedError")

    def script(self, pipeline):
        return SCRIPT


def broken(**members):
    return type("Broken", (Sound,), members)


def giving(value):
    return lambda *arguments: value


def raising(error):
    def method(*arguments):
        raise error

    return method


def swallowing(self, pipeline, trace):
    with suppress(BaseException):
        Sound.announce(self, pipeline, trace)


def editing(self, outputs, case, pipeline):
    case.program.doc_string = "optimised"
    return outputs


def reusing(self, outputs, case, pipeline):
    for index, y in enumerate(outputs):
        outputs[index] = vars(self).setdefault(str(y.shape), y)
        outputs[index][...] = y
    return outputs


def test_a_sound_backend_has_no_problem():
    assert [*declaration.attributes(Sound), *behaviour.problems(Sound, {})] == []


@pytest.mark.needs("onnxruntime")
def test_onnx_runtime_conforms():
    aifuzz.testing.check_backend(OnnxRuntime, options={"levels": "basic,all"})


@pytest.mark.parametrize(
    ("backend", "advice"),
    [
        (Sound(), "pass a subclass"),
        (broken(run=aifuzz.Backend.run), "define run"),
        (broken(name="my.compiler"), "set `name`"),
        (broken(module=None), "set `module`"),
        (broken(requirement=""), "set `requirement`"),
        (broken(formats="onnx"), "set `formats` to a tuple"),
        (broken(formats=("mlir",)), "unknown format 'mlir'"),
        (broken(formats=("ONNX",)), "lower case"),
        (broken(through_onnx=("torch",)), "`formats` must have them too"),
        (broken(defaults={"level": 3}), "strings to strings"),
        (Sound, f'add sound = "{__name__}:Sound"'),
        (broken(name="onnxruntime"), "choose another `name`"),
    ],
)
def test_a_wrong_declaration(backend, advice):
    with pytest.raises(AssertionError, match="breaks the compiler protocol") as raised:
        aifuzz.testing.check_backend(backend)
    (problem,) = str(raised.value).splitlines()[1:]
    assert advice in problem


@pytest.mark.parametrize(
    ("name", "head", "target", "advice"),
    [
        ("eager", "import wave", "Mine", "import the compiler only inside methods"),
        ("lucky", "import sys; sys.modules['pytest']", "Mine", "must be importable in a new process"),
        ("misspelt", "", "Mien", "cannot be loaded"),
    ],
)
def test_a_wrong_package(tmp_path, monkeypatch, name, head, target, advice):
    source = f"{head}\nimport aifuzz\nclass Mine(aifuzz.Backend): name, module = {name!r}, 'wave'"
    (tmp_path / f"{name}_plugin.py").write_text(source)
    (info := tmp_path / f"{name}-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[aifuzz.compilers]\n{name} = {name}_plugin:{target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    (problem,) = declaration.installation(import_module(f"{name}_plugin").Mine)
    assert advice in problem


COUNTER = itertools.count()
MISBEHAVIOURS = {
    "__init__ must take one argument": {"__init__": lambda self: None},
    "__init__ must pass its argument": {"__init__": giving(None)},
    "is not installed; install onnx": {"module": "no_such_compiler"},
    "load() must not fail, but raised OSError: no library": {"load": raising(OSError("no library"))},
    "versions() must map": {"versions": giving({"onnx": (1, 24)})},
    "which hides bugs": {"is_unsupported": giving(True)},
    "an unknown operator would be a finding": {"is_unsupported": giving(False)},
    "summarise() must return one line": {"summarise": lambda self, message: message},
    "summarise() must not fail": {"summarise": lambda self, message: message.splitlines()[0]},
    "at least one pipeline": {"pipelines": giving([])},
    "a list of aifuzz.Pipeline": {"pipelines": giving(["O0"])},
    "a name of its own": {"further_pipelines": giving([Pipeline("default")])},
    "must be JSON values": {"pipelines": giving([Pipeline("O0", {"dtype": np.float32})])},
    "leave `disabled`": {"pipelines": giving([Pipeline("O0", disabled=("Fold",))])},
    "the same for the same case": {"pipelines": lambda *_: [Pipeline("O0", {"n": next(COUNTER)})]},
    "run() fails on a trivial graph": {"run": raising(KeyError("x"))},
    "must not decline a trivial graph": {"run": raising(aifuzz.Unsupported())},
    "a list of NumPy arrays": {"deliver": lambda self, outputs, *_: outputs[0]},
    "outputs in its order": {"deliver": lambda self, outputs, *_: outputs[::-1]},
    "work on a copy": {"deliver": editing},
    "return copies": {"deliver": reusing},
    "and not 'build'": {"announce": lambda self, pipeline, trace: trace.phase("build")},
    'then trace.phase("run")': {"announce": giving(None)},
    "add Fold to watched_passes()": {"watched_passes": giving([])},
    "passes() must return a list of names": {"passes": giving("Fold")},
    "must leave out pipeline.disabled": {
        "announce": lambda self, pipeline, trace: Sound.announce(self, Pipeline(""), trace)
    },
    "run() with all passes disabled must": {
        "deliver": lambda self, outputs, case, pipeline: [y + len(pipeline.disabled) for y in outputs]
    },
    "catch only Exception": {"announce": swallowing},
    "define run(model, inputs)": {"script": giving("def main(): pass")},
    "it imports aifuzz": {"script": giving(f"import aifuzz\n{SCRIPT}")},
    "the run() of script() must": {"script": giving(SCRIPT.replace("inputs)\n", "inputs)[:0]\n"))},
}


@pytest.mark.parametrize("advice", MISBEHAVIOURS)
def test_a_wrong_behaviour(advice):
    assert advice in behaviour.problems(broken(**MISBEHAVIOURS[advice]), {})[0]
