"""Validity, duplicates, size and variety of the graphs that `aifuzz sample` writes."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

COUNT = 2000

with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.executable, "-m", "aifuzz", "sample", "-n", str(COUNT), "--out", folder], check=True)
    models = [onnx.load(path) for path in Path(folder).glob("*/model.onnx")]

valid = 0
for model in models:
    try:
        onnx.checker.check_model(model, full_check=True)
        valid += 1
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        print(error)
sequences = [tuple(node.op_type for node in model.graph.node) for model in models]
print(f"valid:                       {valid} of {len(models)}")
print(f"duplicate models:            {len(models) - len({model.SerializeToString() for model in models})}")
print(f"repeated operator sequences: {len(models) - len(set(sequences))}")
print(f"median nodes:                {statistics.median(map(len, sequences))}")
print(f"operator types:              {len({op for sequence in sequences for op in sequence})}")
