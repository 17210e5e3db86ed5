"""What the engine has to know about the formats and compilers that come with the package.

This is the only module of the engine that names one. All others learn of them through the entry points.
"""

#: The format of a `Case` or a `Backend` that names none. Libraries export their programs to it.
DEFAULT_FORMAT = "onnx"
#: Tests are collected in this order, and the formats of third parties follow by name.
FORMAT_ORDER = ("onnx", "torch", "keras", "relax", "tir")
#: Compilers are asked for a second opinion in this order, the quick ones first. Others follow by name.
SECOND_OPINION_ORDER = ("onnxruntime", "openvino", "tvm")
#: The pipelines that take an option which is off by default, or a faulty program. They lower a finding's severity.
OPT_IN_PIPELINES = ("opt-in", "approximate", "lossy", "saved", "compiled", "parser", "rejection")
#: So do these options of a pipeline, which list the passes and steps that are run by hand.
OPT_IN_OPTIONS = ("passes", "steps", "asked")
#: The conditions of production that all users of one compiler meet, beside those that all compilers have.
SHIPPED_CONDITIONS = ("native code", "saved as IR")
#: By format, where the expected outputs come from, for a bug report.
REFERENCES = {
    "onnx": "the ONNX standard, as onnx.reference computes it node by node. Where that lacks an operator or is known "
    "to be wrong, pytest-aifuzz has its own implementation, and for some vendors' operators takes the compiler's "
    "unoptimised run",
    "torch": "running the same module eagerly in torch",
    "keras": "running the same model eagerly in Keras",
    "relax": "pytest-aifuzz's own interpreter of Relax, which computes with NumPy",
    "tir": "pytest-aifuzz's own interpreter of TIR, which runs the kernel as it is written, before any schedule",
    "triton": "pytest-aifuzz's own interpreter of Triton's language, which computes with NumPy",
}
#: The environment that keeps compilers from calling their vendors.
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
#: The functions that `aifuzz merge` calls for the stored files which only one format has.
MERGE_STEPS = ("pytest_aifuzz.stages.low.tir.llm_store:merge",)
