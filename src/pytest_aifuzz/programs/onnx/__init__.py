"""The ONNX format. `format.py` is what the engine sees, and each folder imports only from those before it.

`nodes` has single nodes and their schemas, and `operators` the declaration of each operator. `reference` computes
one node, and `graph` whole graphs. On these stand `generation`, `judging`, `reduction`, `user_models` and
`printing`.
"""

from ...core.installation.formats import FormatEntry

ENTRY = FormatEntry(
    name="onnx",
    implementation="pytest_aifuzz.programs.onnx.format:Onnx",
    filename="model.onnx",
    generators={
        "load": "pytest_aifuzz.stages.load.generator:generator",
        "high": "pytest_aifuzz.stages.high.onnx.graphs:source",
    },
)
