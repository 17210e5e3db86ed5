"""Declares the format of Triton kernels, which are stored, screened and run by the reference without Triton."""

from ...core.installation.formats import FormatEntry

ENTRY = FormatEntry(
    name="triton",
    implementation="pytest_aifuzz.programs.triton.format:TritonKernels",
    generators={"low": "pytest_aifuzz.stages.low.triton.generator:KernelGenerator"},
    filename="kernel.py",
    modules=("triton",),
    requirement="pytest-aifuzz[triton]",
    suffixes=(".py",),
    detector="pytest_aifuzz.programs.detection:format_of_triton_file",
)
