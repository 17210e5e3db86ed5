"""Keras programs, on the torch backend."""

from ...core.installation.formats import FormatEntry

ENTRY = FormatEntry(
    name="keras",
    implementation="pytest_aifuzz.programs.keras.format:Keras",
    filename="program.json",
    generators={"load": "pytest_aifuzz.stages.load.generator:generator"},
    modules=("keras", "torch"),
    requirement="pytest-aifuzz[keras]",
    suffixes=(".json",),
    detector="pytest_aifuzz.programs.detection:library_of_call",
)
