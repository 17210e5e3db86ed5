"""ONNX programs."""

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
