"""One short pass from constraints to a mutant with a real model, which is downloaded from Hugging Face."""

import os
import re
import subprocess
import sys

import pytest

from pytest_aifuzz.llm import constraint_store
from pytest_aifuzz.llm.prompts import notation
from pytest_aifuzz.llm.steps import patterns
from pytest_aifuzz.stages.low.tir import llm_store

pytestmark = pytest.mark.needs("tvm", "torch", "transformers", "llguidance")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
#: One process, which keeps torch's threads out of pytest's. Its commands share the model and TVM's child.
PASS = f"""
import functools, os, torch
from pytest_aifuzz.cli import main
from pytest_aifuzz.llm.models import local
from pytest_aifuzz.programs.tvm_process import tvm_process
from pytest_aifuzz.remote.helper import HelperProcess

local._Decoder, child = functools.cache(local._Decoder), tvm_process()
HelperProcess.call = staticmethod(child.call)

def llm(line, model={MODEL!r}):
    print("status", main(["llm", *line.split(), "--local", "--model", model, "--repairs=0", "--temperature=0"]))

llm("constraints --op sin --max-tokens 80")
for tokens in (5, 100):
    llm(f"mutate -n 1 --pass CanonicalizeLoop --op greater --max-tokens {{tokens}}")

class Bomb:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)

os.mkdir("pickled")
torch.save(Bomb(), "pickled/pytorch_model.bin")
with open("pickled/config.json", "w") as file:
    file.write('{{"model_type": "llama", "hidden_size": 32, "num_hidden_layers": 1}}')
llm("seeds -n 1", "pickled")
print("telemetry off:", __import__("huggingface_hub").constants.HF_HUB_DISABLE_TELEMETRY)
child.close()
"""


def test_a_real_model_makes_a_mutant(tmp_path):
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    run = subprocess.run(
        [sys.executable, "-c", PASS], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert re.findall(r"(?m)^status (\d+)", run.stdout) == ["0", "125", "0", "2"], run.stdout + run.stderr
    directory = tmp_path / ".aifuzz"
    assert any("model" in each.sources for each in constraint_store.read(directory)["sin"].kept)
    assert [mutant.model for mutant in llm_store.read(directory, llm_store.Mutant)] == [MODEL]
    assert "cut off, at the limit of 5 tokens" in run.stderr
    assert "cannot load the model pickled" in run.stderr
    assert not (tmp_path / "unpickled").exists()
    assert "telemetry off: True" in run.stdout


def test_the_schemas_of_the_other_steps_can_be_enforced():
    from llguidance import LLMatcher

    buffer = notation.BufferType(("M", "2"), "float32")
    for schema in (notation.schema({"A": buffer}, {"Y": buffer}), patterns._schema("UnrollLoop")):
        assert LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(schema)) == ""
