"""Declares the format of Relax programs, which are generated, stored, interpreted and reduced without TVM."""

from ...core.installation.formats import FormatEntry

ENTRY = FormatEntry(
    name="relax",
    implementation="pytest_aifuzz.programs.relax.format:Relax",
    generators={"high": "pytest_aifuzz.stages.high.relax.generator:generator"},
    filename="program.json",
    modules=("tvm",),
    requirement="pytest-aifuzz[tvm]",
    suffixes=(".py", ".json"),
    detector="pytest_aifuzz.programs.detection:format_of_tvm_file",
    pass_package="tvm",
)
