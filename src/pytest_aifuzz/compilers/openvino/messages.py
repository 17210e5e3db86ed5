"""How OpenVINO says, in each phase, that it declines a program.

A message belongs here only if it states a limit on purpose. An error that merely follows from one does not.
"""

import re

_GATHER_ELEMENTS = r"`data` and `indices` must have equal or intersecting dimensions"
#: Only where V has another type than Q. If the scale or the mask has, that is the importer's own mistake.
_MIXED_ATTENTION = (
    r"ScaledDotProductAttention \S+ \(\S+ \S+:(?P<query>\w+)\[\S*, \S+ \S+, \S+ \S+:(?!(?P=query)\[)\w+\["
    r"[^\n]*\s+Mixed input types are not supported"
)
_PHRASES = {
    "import": [
        r"No conversion rule found",
        r"does not support the following ONNX operations",
        r"Unsupported ((data |input )?type|value of attribute|padding mode|\w+ mode)",
        r"[Ii]nput element type must be \w+, ",
        r"fmod`? attribute must be set to 1",
        r"is only supported for|must (have (a )?|be )static|Bad format for f8 conversion",
        r"\[PyTorch Frontend\] (.{0,80}[Uu]nsupported|Only .{0,60}supported)",
        r"output_size must be a 1D input of shape \[2\]",
        r"GatherBlockQuantized: quantize dimension \(\d+\) must be a multiple of block_size",
        r"The supported shape|SequenceMark|ComplexTypeMark",
        r"doesn't support case when|is not (yet )?supported|\bdo(es)? not support\b",
        r"Attention mask must be boolean or match Q/K/V type",
        _MIXED_ATTENTION,
        _GATHER_ELEMENTS,
    ],
    "compile": [
        r"doesn't support .* dynamic rank",
        r"Unsupported operation of type",
        r"Zero count of iteration not supported|doesn't support non per-tensor|only supports resize on",
        r"(doesn't|does not) support .{0,40}precision",
        r"has unsupported .{0,30}(precision|dimension size: \d{20})|unsupported src_prc",
        r"Matmul doesn't support a degenerate case",
    ],
    "run": [
        r"^NotImplementedError",
        r"doesn't support .* dynamic rank",
        # With symbolic extents, these are checked only now.
        r"only supports resize on|unsupported src_prc",
        _GATHER_ELEMENTS,
    ],
}
UNSUPPORTED = {phase: re.compile("|".join(phrases)) for phase, phrases in _PHRASES.items()}
