"""How long `aifuzz shrink` takes over a model of 200 nodes on ONNX Runtime, start-up included."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from models import long_model

with tempfile.TemporaryDirectory() as folder:
    onnx.save(long_model(200), Path(folder, "long.onnx"))
    start = time.monotonic()
    command = [sys.executable, "-m", "aifuzz", "shrink", "long.onnx", "--compiler", "onnxruntime"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    print(f"{time.monotonic() - start:.1f} s: {run.stdout.splitlines()[1].strip()}")
