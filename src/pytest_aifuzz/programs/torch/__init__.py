"""The format torch, and its programs that are one call of an operator or a layer. `torch_programs` has the others."""

from ...core.installation.formats import FormatEntry

ENTRY = FormatEntry(
    name="torch",
    implementation="pytest_aifuzz.programs.torch.format:Torch",
    filename="program.json",
    generators={
        "load": "pytest_aifuzz.stages.load.generator:generator",
        "high": "pytest_aifuzz.stages.high.torch.generator:TorchPrograms",
    },
    modules=("torch",),
    requirement="pytest-aifuzz[torch]",
    suffixes=(".json",),
    detector="pytest_aifuzz.programs.detection:library_of_call",
)
