"""A user's function or module of torch, as `aifuzz check FILE.py:NAME` takes it."""

import numpy as np
import pytest

from pytest_aifuzz.cli import program
from pytest_aifuzz.core.case import Case
from pytest_aifuzz.core.errors import InvalidProgram, UsageError
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.programs import importing

pytestmark = [pytest.mark.needs("torch"), pytest.mark.slow]

FILE = """
import torch

def update(whole, tail, scale=2):
    whole.mul_(scale)
    return {"first": tail[0] + torch.tensor([1.0, 1.0])}

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(2)

    def forward(self, whole, tail):
        return self.norm(whole).bfloat16()

training = Net()

def chatty(whole, tail):
    print("hello")
    return whole + 1

def broken(whole, tail):
    return whole + tail

def saving(whole, tail):
    return whole.to_sparse().to_dense()

def idle(whole, tail):
    return 3

def example_inputs():
    return (whole := torch.arange(6.0).reshape(3, 2)), whole[1:]
"""


@pytest.fixture
def outputs_of(tmp_path, monkeypatch):
    """Import in this process, which spares each test the start of a helper."""
    monkeypatch.setattr("sys.path", [*importing.sys.path])
    monkeypatch.setattr("sys.argv", [])
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    monkeypatch.setattr(importing, "_CONVERTERS", {})

    def outputs_of(name, source=FILE, files=()):
        (tmp_path / "mine.py").write_text(source)
        format, encoded, inputs = importing._load(
            str(tmp_path / "mine.py"), name, True, list(map(str, files))
        )
        case = Case(load_format(format).decode(encoded), inputs, format=format)
        names = load_format(format).output_names(case)
        return {name: y.tolist() for name, y in zip(names, case.expected, strict=True)}

    return outputs_of


def test_arguments_that_share_memory_still_do_and_writes_are_outputs(outputs_of):
    assert outputs_of("update") == {"v2": [5, 7], "whole_after": [[0, 2], [4, 6], [8, 10]]}


def test_a_class_is_made_for_inference_and_a_module_is_taken_as_it_is(outputs_of):
    assert outputs_of("Net") == {"v1": [[0, 1], [2, 3], [4, 5]]}
    assert len([name for name in outputs_of("training") if name.endswith("_after")]) == 3


def test_inputs_come_from_files_by_name_or_in_order(outputs_of, tmp_path):
    x, y = np.ones(2, "float32"), np.full((1, 2), 7, "float32")
    np.savez(tmp_path / "named.npz", tail=y, whole=x)
    np.savez(tmp_path / "unnamed.npz", x, y)
    for file in ("named.npz", "unnamed.npz"):
        assert outputs_of("update", files=[tmp_path / file]) == {"v2": [8, 8], "whole_after": [2, 2]}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("broken", "running it in eager fails at line 23 of mine.py: RuntimeError: The size of tensor a"),
        ("updat", "unknown name 'updat'.*update"),
        ("saving", "to_sparse gives a tensor that is not dense"),
        ("idle", "neither computes a tensor nor writes to one"),
    ],
)
def test_what_cannot_become_a_program_is_refused_with_the_cause(outputs_of, name, cause):
    with pytest.raises((UsageError, InvalidProgram), match=cause):
        outputs_of(name)


def test_a_file_without_inputs_is_bad_input(tmp_path):
    (tmp_path / "mine.py").write_text(FILE.partition("def example_inputs")[0])
    with pytest.raises(UsageError, match=r"it has no inputs; give the file a function example_inputs\(\)"):
        program.read(tmp_path / "mine.py:update")


def test_a_graph_break_is_unsupported(command, tmp_path):
    (tmp_path / "mine.py").write_text(FILE)
    run = command("check", "mine.py:chatty", "--compiler=inductor")
    assert (run.status, run.out.partition(":")[0]) == (125, "unsupported")
