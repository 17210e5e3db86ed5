"""The instances that come with each library, and their cache."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest

from pytest_aifuzz.core import notices
from pytest_aifuzz.core.files.cache import folder
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.stages import load_generator
from pytest_aifuzz.stages.load import archive, cache
from pytest_aifuzz.stages.load.recording import examples
from pytest_aifuzz.stages.load.recording.onnx import as_value


@pytest.mark.needs("torch", "keras", "expecttest")
def test_the_corpus_is_large_without_a_checkout():
    corpora = {format: load_generator("load", format).corpus for format in ("onnx", "torch", "keras")}
    for format, least in {"onnx": 200, "torch": 550, "keras": 150}.items():
        assert len(corpora[format].counts) >= least
    assert sum(sum(corpus.counts.values()) for corpus in corpora.values()) >= 30_000
    assert {"float32", "float16", "int64", "bool"} <= corpora["torch"].dtypes["torch.add"]
    assert {"torch.nn.LSTM", "torch.einsum", "torch.Tensor.__getitem__"} <= set(corpora["torch"].counts)
    assert {"keras.layers.Conv2D", "keras.ops.softmax"} <= set(corpora["keras"].counts)


@pytest.mark.slow
def test_the_reference_gives_the_outputs_that_onnx_stores():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        stored = {f"ONNX's {test.name}": test.data_sets[0][1] for test in collect_testcases(None)}
    source, differing = load_generator("load", "onnx"), []
    make = source.pool(Selection()).make
    for op in sorted(set(source.ops) - {"Bernoulli"}):
        for instance in source.corpus.instances(op):
            values = [as_value(y) for y in stored[instance.test]]
            wanted = [y for value in values for y in (value if isinstance(value, list) else [value])]
            for want, got in zip(wanted, make(instance).expected, strict=True):
                assert (want.shape, want.dtype) == (got.shape, got.dtype), instance.test
                rtol = 2e-3 if want.itemsize > 2 else 2e-2
                same = (
                    np.array_equal(want, got)
                    if want.dtype.hasobject
                    else np.allclose(got.astype(float), want.astype(float), rtol, 1e-4, equal_nan=True)
                )
                differing += [instance.test] * (not same)
    # ONNX Runtime, TVM and OpenVINO all agree with the reference on this one.
    assert differing == [
        "ONNX's test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ]


@pytest.fixture
def heard():
    said = []
    with notices.heard_by(lambda text, warning: said.append("warning: " * warning + text)):
        yield said


@pytest.fixture
def recordings(tmp_path, monkeypatch):
    """An empty cache, with a recorder that takes no time. Gives the labels that were recorded."""
    instances, labels = load_generator("load", "onnx").corpus.instances("Abs"), []

    def record(label, entry, reason):
        labels.append(label)
        return archive.encode(label, instances)

    monkeypatch.setenv("AIFUZZ_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_record", record)
    return labels


def flip_a_bit(data):
    return data[:60] + bytes([data[60] ^ 1]) + data[61:]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[: len(data) // 2], flip_a_bit])
def test_a_damaged_cache_is_rebuilt(recordings, damage):
    cache.built_in("onnx")
    cache.built_in("onnx")
    assert len(recordings) == 1
    (path,) = folder().glob("*.zip")
    path.write_bytes(damage(path.read_bytes()))
    (found,) = cache.built_in("onnx")
    assert (len(recordings), [i.op for i in found.instances("Abs")]) == (2, ["Abs"])


def test_another_release_is_recorded_anew(recordings, monkeypatch):
    cache.built_in("onnx")
    monkeypatch.setattr(cache, "version_of", lambda library: "99")
    cache.built_in("onnx")
    assert len(recordings) == 2


def test_a_cache_that_cannot_be_written_only_warns(recordings, heard):
    folder().write_text("a file, not a folder")
    assert list(cache.built_in("onnx")[0].operators) == ["Abs"]
    assert "set AIFUZZ_CACHE" in heard[0]


@pytest.mark.slow
def test_nothing_is_recorded_for_a_test_that_a_filter_excludes(project, monkeypatch, tmp_path):
    monkeypatch.setenv("AIFUZZ_CACHE", str(tmp_path / "cache"))
    project.write("""
        @aifuzz.stage("load", ops=["Abs"])
        def test_fuzz(case):
            pass
    """)
    project.run("--aifuzz-stage=high").assert_outcomes(deselected=1)
    assert not (tmp_path / "cache").exists()


@pytest.mark.slow
def test_workers_record_once_and_show_progress(project, monkeypatch, tmp_path):
    monkeypatch.setenv("AIFUZZ_CACHE", str(tmp_path))
    project.write("""
        @aifuzz.stage("load", format="onnx", ops=["Abs", "Neg"], split="op", examples=4)
        def test_fuzz(case):
            aifuzz.check_outputs(case, case.expected)
    """)
    result = project.run("-n2")
    result.assert_outcomes(passed=4)
    assert result.stdout.str().count("recording the node_cases of onnx 1.24.0, once") == 1
    result.stdout.fnmatch_lines(["aifuzz: recorded 1,* instances of 2?? operators"])


@pytest.mark.needs("torch", "expecttest")
def test_a_private_api_that_has_moved_loses_only_its_source(tmp_path):
    load_generator("load", "torch").prepare()
    for path in folder().glob("torch-module_db-*.zip"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nsys.modules['torch.testing._internal.common_methods_invocations'] = None\n"
    )
    run = subprocess.run(
        [sys.executable, "-m", "aifuzz", "sample", "--stage=load", "--format=torch", "-n2", "--out=cases"],
        env={**os.environ, "AIFUZZ_CACHE": str(tmp_path), "PYTHONPATH": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert "cannot record the op_db" in run.stderr
    assert "a private API of torch has moved" in run.stderr
    assert "self.layer = torch.nn." in (tmp_path / "cases/0/model.py").read_text()
    assert not list(tmp_path.glob("*op_db*.zip"))


@pytest.mark.parametrize(
    ("line", "runs"),
    [
        ("y = keras.layers.Dense(3)(np.ones((2, 2)).astype('float32'))", True),
        ("ops.abs(x[:, 0] + 1)", True),
        ("import os", False),
        ("keras.utils.get_file('a', 'b')", False),
        ("keras.datasets.mnist.load_data()", False),
        ("np.load('x.npy')", False),
        ("model.save('x.keras')", False),
        ("k = keras", False),
        ("keras.ops.abs.__globals__", False),
        ("(lambda: 1)()", False),
    ],
)
def test_docstring_examples_are_screened(line, runs):
    assert len(list(examples.statements(f"Example:\n\n>>> {line}\n"))) == runs
