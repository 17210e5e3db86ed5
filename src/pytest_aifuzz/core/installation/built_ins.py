"""What the engine has to know about the formats and compilers that come with the package.

This is the only module of the engine that names one. All others learn of them through the entry points.
"""

#: The format of a `Case` or a `Backend` that names none. Libraries export their programs to it.
DEFAULT_FORMAT = "onnx"
#: Tests are collected in this order, and the formats of third parties follow by name.
FORMAT_ORDER = ("onnx", "torch", "keras", "relax", "tir")
#: Compilers are asked for a second opinion in this order, the quick ones first. Others follow by name.
SECOND_OPINION_ORDER = ("onnxruntime", "openvino", "tvm")
#: The environment that keeps compilers from calling their vendors.
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
#: The functions that `aifuzz merge` calls for the stored files which only one format has.
MERGE_STEPS = ("pytest_aifuzz.stages.low.tir.llm_store:merge",)
