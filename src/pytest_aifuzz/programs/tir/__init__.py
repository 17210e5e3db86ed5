"""Declares the format of TIR programs, which are stored, printed and run as data, without TVM."""

from ...core.installation.formats import FormatEntry

ENTRY = FormatEntry(
    name="tir",
    implementation="pytest_aifuzz.programs.tir.format:Tir",
    generators={"low": "pytest_aifuzz.stages.low.tir.generator:generator"},
    filename="program.json",
    modules=("tvm",),
    requirement="pytest-aifuzz[tvm]",
    suffixes=(".py", ".json"),
    detector="pytest_aifuzz.programs.detection:format_of_tvm_file",
    pass_package="tvm",
)
