"""The names that ONNX Runtime's `disabled_optimizers` takes."""

#: Rewrite rules are not logged one by one. Each is listed with the operators that it cannot fire without.
RULES = {
    "EliminateIdentity": {"Identity"},
    "EliminateSlice": {"Slice"},
    "UnsqueezeElimination": {"Unsqueeze"},
    "EliminateDropout": {"Dropout"},
    "ExpandElimination": {"Expand"},
    "CastElimination": {"Cast"},
    "PreShapeNodeElimination": {"Cast", "Shape"},
    "NoopElimination": set(),
    "DivMulFusion": {"Div", "Mul"},
    "FuseReluClip": {"Relu", "Clip"},
    "GemmSumFusion": {"Gemm", "Sum"},
    "GemmTransposeFusion": {"Gemm", "Transpose"},
    "NotWhereFusion": {"Not", "Where"},
    "ConvAddFusion": {"Conv", "Add"},
    "ConvMulFusion": {"Conv", "Mul"},
    "ConvBNFusion": {"Conv", "BatchNormalization"},
    "Pad_Fusion": {"Pad"},
    "MatMul_BatchNormalization_Fusion": {"MatMul", "BatchNormalization"},
    "LabelEncoderFusion": {"LabelEncoder"},
    "ClipQuantRewrite": {"Clip", "QuantizeLinear"},
    "ReluQuantRewrite": {"Relu", "QuantizeLinear"},
}
#: The transformers that apply the rules.
RULE_RUNNERS = frozenset({"Level1_RuleBasedTransformer", "Level2_RuleBasedTransformer"})
BROAD = frozenset(
    {
        "ConstantFolding",
        "QDQSelectorActionTransformer",
        "TransposeOptimizer",
        "NchwcTransformer",
        "NhwcTransformer",
    }
)
