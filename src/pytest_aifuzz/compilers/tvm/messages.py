"""Lists the messages with which TVM says, in each phase, that it declines a program.

A message belongs here only if it states a limit on purpose. An error that merely follows from one does not.
"""

import re

_PHRASES = {
    "import": [
        r"^(OpNotImplemented|NotImplementedError)",
        r"[Oo]nly .{1,80} (is|are) (currently )?supported",
        r"[Oo]nly constant .{1,80} supported",
        r"only statically known .{1,40} can be",
        r"(?i:\bonly supports?\b)",
        r"not (yet |currently )?supported",
        r"(does|do) not (yet )?support",
        r"currently unsupported",
        r"\bUnsupported \w",
        r"requires the input (\w+ )?to have \w+ dtype",
        r"runtime value of symbolic dimension is unknown",
        r"cannot handle ShapeExpr inputs",
        r"requires dimensions names to match for symbolic shapes",
        r"Reshape requires the input new shape to be Shape",
        r"must be \w+ for Relax frontend",
        r"must be a constant|unknown dtype|datatype should be one of",
        r"dtype mismatch between input \(\w+\) and attribute",  # EyeLike.
        r"OptionalHasElement expects one input, but got 0",
        r"Conv\ddTranspose expects the output padding less than the strides",
    ],
    "compile": [
        r"^NotImplementedError",
        r"only support float\d+|not supported for finiteness ops|power only applies to float",
        r"unknown dtype",
        r"dtype.bits % 8 == 0",
        r"Unsupported transposed convolution",
    ],
    "run": [
        # Its Python interface cannot copy elements of less than a byte.
        r"dtype.bits % 8 == 0|TensorCopyFromBytes: size mismatch",
        r"Unsupported input dtype",
        r"unknown dtype",
    ],
}
UNSUPPORTED = {phase: re.compile("|".join(phrases)) for phase, phrases in _PHRASES.items()}

#: With these TVM states a limit, or names a mistake that its parser has let through. They count only for a user's
#: own script: a generated program has no such mistake, so there one of them means that a pass has made it.
SCRIPT_FAULTS = re.compile(
    "|".join(
        [
            r"not (yet |currently )?supported|(does|do) not (yet )?support|(?i:\bonly supports?\b)",
            r"Expected boolean argument|The buffer match constraint for \S+ unmet",
            # The annotation auto_copy, on a block that is no plain copy.
            r"block->(reads|writes).size\(\) [>=]= 1|iter_map->indices.size\(\) == loop_vars",
            # The memory of an accelerator, without its intrinsics or its device.
            r"Cannot find shape of the wmma fragment|Unknown device id in current IR",
        ]
    )
)
#: An error with a sentence for its reader, as opposed to a failed check that explains nothing, or a slip in Python.
EXPLAINED = re.compile(
    r"(Internal|Value|Runtime)Error: (Check failed: .*?(is false:|\) :)|(?!Check failed)).*?\w+ \w+ \w+"
)
#: What TVM says of a Relax operator that it cannot lower. The first two come of a dtype and a shape that are missing.
NOT_LOWERED = re.compile(
    "Back optional access|'NoneType' object is not iterable|"
    "cannot emit this Relax operator|To legalize \\S+ .* must be known|has ShapeExpr shape"
)
#: What code generation says of a call that `LegalizeOps` has left as it is.
LEFT_AS_IT_IS = re.compile(
    r"cannot emit this Relax operator.*?Offending call:\s*R\.(?P<operator>[\w.]+)\((?P<arguments>.*)",
    re.DOTALL,
)
#: The same in older releases, which name only the operator.
OPERATOR_LEFT_AS_IT_IS = re.compile(r'cannot handle this intrinsic now:[^"]*"relax\.(?P<operator>[\w.]+)"')
#: With these a legaliser states a limit, in any program.
LEGALISER_LIMITS = re.compile(r"Legalization (for|of) .{1,40} is not supported yet")
#: What the parser says if it infers another type than an annotation gives.
WRONG_ANNOTATION = re.compile("Invalid annotation|Cannot cast|mismatch")

#: For TIR, in any phase.
TIR_LIMITS = re.compile(
    "|".join(
        [
            r"^NotImplementedError",
            # A step or an annotation does not fit the loops or the buffer that it names.
            r"^ScheduleError",
            r"pipeline_stages.size\(\) == original_order|pipeline_orders.size\(\) == original_order",
            r"The body of the software pipeline should be SeqStmt|of the software pipeline is not defined",
            r"in the software pipeline cannot have the same order|in the same stage of the software pipeline cannot be",
            r"src_info.stage <= dst_info.stage",
            r"args.size\(\) == initial_indices_orig.size\(\)",
            r"Cross-thread reduction cannot be applied",
            r"No matched reducer for the identity and the combiner",
            r"LowerWarpMemory failed|Cannot find warp index",
            r"All loops that are bound to \S+ should have the same extent",
            r"Expect the ancestor loops to be serial or vectorized",
            r"w_pos.empty\(\) \|\| w_pos.back\(\) < r_pos.front\(\)",  # read_at, of what the loop writes.
            r"must become compile-time constants before CUDA codegen",
            # These two passes take only some programs.
            r"The buffer (parameter \S+|\S+ allocated in the function) has dtype|loops.size\(\) == iters.size\(\)",
            r"is invalid for irregular loop|Cannot insert syncs inside condition",
            # A target's limits.
            r"Can only handle constant size stack allocation|requires a constant allocation",
            r"CodeGenWebGPU: (do not support|only )|Cannot convert type float64 to Metal type",
        ]
    )
)
