"""The size of each built-in corpus, how much of it is valid, and how soon the first case runs."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.stages import load_generator

#: The compiler fixture is set up just before the item runs.
FIRST_CASE = """
import time
import pytest
import aifuzz

@pytest.fixture
def imported(compiler):
    return time.time()

@aifuzz.stage("load", format="onnx", compilers=["{compiler}"], examples=1)
def test_first(case, compiler, imported):
    try:
        compiler.run(case)
    finally:
        with open("times", "a") as file:
            print(imported, time.time(), file=file)
"""


def main():
    for format in ("onnx", "torch", "keras"):
        source = load_generator("load", format)
        corpus, make = source.corpus, source.pool(Selection()).make
        usable = sum(any(map(make, corpus.instances(op))) for op in corpus.counts)
        total = sum(len(corpus.instances(op)) for op in corpus.counts)
        print(
            f"{format}: {total:,} instances of {len(corpus.counts)} operators, {usable} of which make a model"
        )
    for compiler in ("onnxruntime", "openvino", "tvm", "tensorrt"):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "test_first.py").write_text(FIRST_CASE.format(compiler=compiler))
            start = time.time()
            subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder, capture_output=True)
            imported, ran = map(float, Path(folder, "times").read_text().split()[:2])
        print(
            f"{compiler}: the first case ended {ran - imported:.2f} s after the import, {ran - start:.1f} s after the start"
        )


if __name__ == "__main__":
    main()
