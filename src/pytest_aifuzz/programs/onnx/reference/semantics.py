"""Operators by how exactly the standard pins their results down."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Copy or select elements, or read only shapes.
MOVEMENT = _names("""
    CenterCropPad Compress Concat Constant ConstantOfShape DepthToSpace Dropout Expand EyeLike Flatten Gather
    GatherElements GatherND Identity Pad Reshape ReverseSequence Shape Size Slice SpaceToDepth Split Squeeze
    Tile Transpose Trilu Unsqueeze Where
""")
#: Each element of a result is one of the first operand's, and the other operands only say which.
MOVES_FIRST_OPERAND = _names("""
    Compress DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Reshape ReverseSequence Slice
    SpaceToDepth Split Squeeze Tile Transpose Unsqueeze
""")
#: Each element of the result depends only on the operands' elements that broadcast to its place.
ELEMENTWISE = _names("""
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu
    Clip Cos Cosh Div Elu Equal Erf Exp Expm1 Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN
    LeakyRelu Less LessOrEqual Log Log1p Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu
    Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor
""")
PREDICATES = _names("Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual")
#: Exact, but the standard does not say where NaN sorts.
ORDERING = _names("""
    ArgMax ArgMin Clip GlobalMaxPool Hardmax Max MaxPool Min ReduceMax ReduceMin Relu Sign ThresholdedRelu
    TopK
""")
CASTS = _names("Cast CastLike")
SCATTERS = _names("Scatter ScatterElements ScatterND")
#: Have one right answer for NaN and infinity, which IEEE 754 or the standard's own text gives.
IEEE = MOVEMENT | PREDICATES | CASTS | _names("Abs Add Ceil Div Floor Mod Mul Neg Reciprocal Round Sqrt Sub")
#: Never round.
EXACT = MOVEMENT | PREDICATES | ORDERING | _names("Abs Ceil Floor Neg NonZero OneHot Round")

#: Kernels approximate these, or subtract terms near 1, so their error does not shrink with the result.
ABSOLUTE_ERROR = _names("""
    Acos Acosh AffineGrid Asin Asinh Atan Atanh BlackmanWindow Celu Cos Elu Erf Expm1 GeGLU Gelu GRU HammingWindow
    HannWindow HardSigmoid HardSwish Log Log1p LogCumSumExp LogSoftmax LSTM Mish ReduceLogSum ReduceLogSumExp RNN
    Selu Sigmoid Sin Sinh Softmax SoftmaxCrossEntropyLoss Softplus Swish Tan Tanh
""")
#: Multiply their input by such a function, and so its error too.
GATED = _names("Gelu HardSwish Mish Swish")
#: Defined through float32 constants or intermediates, whatever the element type.
FLOAT32_INSIDE = _names("""
    AffineGrid Attention BatchNormalization BlackmanWindow Celu DeformConv Elu Gelu GridSample GroupNormalization
    HammingWindow HannWindow HardSigmoid HardSwish InstanceNormalization LayerNormalization LeakyRelu LRN
    MeanVarianceNormalization Resize RMSNormalization RoiAlign Selu
""")
#: Operands that must not be jittered, because the result is not continuous in them.
EXACT_OPERANDS = {
    "Pow": {1},
    "Resize": {1, 2, 3},
    "Upsample": {1},
    "Range": {0, 1, 2},
}
#: Integer arithmetic that can leave its type's range.
OVERFLOWING = _names("""
    Abs Add CumSum Einsum Gemm MatMul Mul Neg Pow PRelu ReduceL1 ReduceProd ReduceSum ReduceSumSquare
    ScatterElements ScatterND Sub
""")
#: Real-valued functions that accept integers without saying how to round.
REAL_VALUED = _names("Erf Gemm GridSample Pow ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean Shrink")
RANDOM = _names("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
