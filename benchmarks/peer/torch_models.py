"""A fuzz test that gives NNSmith's torch models to Inductor. They get our oracle, our cheaper builds and our triage."""

import logging
import random
import warnings

import torch
from hypothesis import reject
from hypothesis import strategies as st
from nnsmith.graph_gen import model_gen
from nnsmith.materialize import Model
from nnsmith.narrow_spec import auto_opset
from nnsmith.util import set_seed

import aifuzz
from pytest_aifuzz.programs.torch_programs import objects

#: NNSmith's usual size is 5. This is the median of our programs, so that both fill a build alike.
NODES = 13
DTYPES = ["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool"]
#: The defaults of `nnsmith.fuzz`.
SETTINGS = {"method": "symbolic-cinit", "max_elem_per_tensor": 2**16, "timeout_ms": 10_000}

torch.set_num_threads(1)
logging.getLogger().setLevel(logging.ERROR)
# Its models are interpreters of a graph. Only the operators that they call are meant for the compiler.
objects._graph_break = lambda *arguments: ""
KIND = Model.init("torch", backend_target="cpu")
KIND.add_seed_setter()
with warnings.catch_warnings(action="ignore"):
    OPERATORS = auto_opset(KIND)


def case_of(seed: bytes) -> aifuzz.Case:
    set_seed(number := random.Random(seed).getrandbits(31))
    try:
        with warnings.catch_warnings(action="ignore"):
            graph = model_gen(OPERATORS, seed=number, max_nodes=NODES, dtype_choices=DTYPES, **SETTINGS)
            model = KIND.from_gir(graph.make_concrete())
            model.refine_weights()
            inputs = model.make_oracle().input
            program, inputs = objects.of_module(model.torch_model, inputs)
    except Exception:
        reject()
    return aifuzz.Case(program, inputs, origin=f"NNSmith's model {number}", format="torch")


@aifuzz.stage("high", format="torch", strategy=st.binary(min_size=8, max_size=8).map(case_of))
def test_high(case, compiler):
    compiler.check(case)
