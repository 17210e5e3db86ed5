"""torch programs, each of which is one call of an operator or a layer."""

from ...core.installation.formats import FormatEntry

ENTRY = FormatEntry(
    name="torch",
    implementation="pytest_aifuzz.programs.torch.format:Torch",
    filename="program.json",
    generators={"load": "pytest_aifuzz.stages.load.generator:generator"},
    modules=("torch",),
    requirement="pytest-aifuzz[torch]",
    suffixes=(".json",),
    detector="pytest_aifuzz.programs.detection:library_of_call",
)
