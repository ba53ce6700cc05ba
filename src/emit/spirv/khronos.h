/* Made by tools/spirv_declarations.py from Khronos's grammar. Do not edit. */
#pragma once
/* clang-format off */

enum {
    SpvOpNop = 0,
    SpvOpUndef = 1,
    SpvOpName = 5,
    SpvOpMemberName = 6,
    SpvOpString = 7,
    SpvOpLine = 8,
    SpvOpExtension = 10,
    SpvOpExtInstImport = 11,
    SpvOpExtInst = 12,
    SpvOpMemoryModel = 14,
    SpvOpEntryPoint = 15,
    SpvOpExecutionMode = 16,
    SpvOpCapability = 17,
    SpvOpTypeVoid = 19,
    SpvOpTypeBool = 20,
    SpvOpTypeInt = 21,
    SpvOpTypeFloat = 22,
    SpvOpTypeVector = 23,
    SpvOpTypeArray = 28,
    SpvOpTypeRuntimeArray = 29,
    SpvOpTypeStruct = 30,
    SpvOpTypePointer = 32,
    SpvOpTypeFunction = 33,
    SpvOpConstantTrue = 41,
    SpvOpConstantFalse = 42,
    SpvOpConstant = 43,
    SpvOpConstantComposite = 44,
    SpvOpFunction = 54,
    SpvOpFunctionParameter = 55,
    SpvOpFunctionEnd = 56,
    SpvOpVariable = 59,
    SpvOpLoad = 61,
    SpvOpStore = 62,
    SpvOpAccessChain = 65,
    SpvOpDecorate = 71,
    SpvOpMemberDecorate = 72,
    SpvOpCompositeConstruct = 80,
    SpvOpCompositeExtract = 81,
    SpvOpCompositeInsert = 82,
    SpvOpCopyObject = 83,
    SpvOpConvertFToU = 109,
    SpvOpConvertFToS = 110,
    SpvOpConvertSToF = 111,
    SpvOpConvertUToF = 112,
    SpvOpUConvert = 113,
    SpvOpSConvert = 114,
    SpvOpFConvert = 115,
    SpvOpConvertUToPtr = 120,
    SpvOpBitcast = 124,
    SpvOpSNegate = 126,
    SpvOpFNegate = 127,
    SpvOpIAdd = 128,
    SpvOpFAdd = 129,
    SpvOpISub = 130,
    SpvOpFSub = 131,
    SpvOpIMul = 132,
    SpvOpFMul = 133,
    SpvOpUDiv = 134,
    SpvOpSDiv = 135,
    SpvOpFDiv = 136,
    SpvOpUMod = 137,
    SpvOpIAddCarry = 149,
    SpvOpISubBorrow = 150,
    SpvOpUMulExtended = 151,
    SpvOpIsNan = 156,
    SpvOpLogicalNotEqual = 165,
    SpvOpLogicalOr = 166,
    SpvOpLogicalAnd = 167,
    SpvOpLogicalNot = 168,
    SpvOpSelect = 169,
    SpvOpIEqual = 170,
    SpvOpINotEqual = 171,
    SpvOpULessThan = 176,
    SpvOpSLessThan = 177,
    SpvOpULessThanEqual = 178,
    SpvOpSLessThanEqual = 179,
    SpvOpFOrdEqual = 180,
    SpvOpFUnordNotEqual = 183,
    SpvOpFOrdLessThan = 184,
    SpvOpFOrdLessThanEqual = 188,
    SpvOpShiftRightLogical = 194,
    SpvOpShiftRightArithmetic = 195,
    SpvOpShiftLeftLogical = 196,
    SpvOpBitwiseOr = 197,
    SpvOpBitwiseXor = 198,
    SpvOpBitwiseAnd = 199,
    SpvOpNot = 200,
    SpvOpBitFieldInsert = 201,
    SpvOpBitFieldSExtract = 202,
    SpvOpBitFieldUExtract = 203,
    SpvOpBitCount = 205,
    SpvOpControlBarrier = 224,
    SpvOpAtomicLoad = 227,
    SpvOpAtomicExchange = 229,
    SpvOpAtomicCompareExchange = 230,
    SpvOpAtomicIAdd = 234,
    SpvOpAtomicSMin = 236,
    SpvOpAtomicUMin = 237,
    SpvOpAtomicSMax = 238,
    SpvOpAtomicUMax = 239,
    SpvOpPhi = 245,
    SpvOpLoopMerge = 246,
    SpvOpSelectionMerge = 247,
    SpvOpLabel = 248,
    SpvOpBranch = 249,
    SpvOpBranchConditional = 250,
    SpvOpReturn = 253,
    SpvOpReturnValue = 254,
    SpvOpExecutionModeId = 331,
    SpvOpGroupNonUniformShuffle = 345,
    SpvOpGroupNonUniformShuffleXor = 346,
    SpvOpSDot = 4450,
    SpvOpSUDot = 4452,
    SpvOpTypeCooperativeMatrixKHR = 4456,
    SpvOpCooperativeMatrixLoadKHR = 4457,
    SpvOpCooperativeMatrixStoreKHR = 4458,
    SpvOpCooperativeMatrixMulAddKHR = 4459,
    SpvOpCooperativeMatrixLoadTensorNV = 5367,
    SpvOpCooperativeMatrixStoreTensorNV = 5368,
    SpvOpCooperativeMatrixPerElementOpNV = 5369,
    SpvOpTypeTensorLayoutNV = 5370,
    SpvOpTypeTensorViewNV = 5371,
    SpvOpCreateTensorLayoutNV = 5372,
    SpvOpTensorLayoutSetDimensionNV = 5373,
    SpvOpTensorLayoutSetStrideNV = 5374,
    SpvOpTensorLayoutSliceNV = 5375,
    SpvOpTensorLayoutSetClampValueNV = 5376,
    SpvOpCreateTensorViewNV = 5377,
    SpvOpAtomicFMinEXT = 5614,
    SpvOpAtomicFMaxEXT = 5615,
    SpvOpAtomicFAddEXT = 6035,
    SpvOpFDot2MixAcc32VALVE = 6916,
};

enum {
    SpvFPFastMathModeNotNaNMask = 0x1,
    SpvFPFastMathModeNotInfMask = 0x2,
    SpvFPFastMathModeNSZMask = 0x4,
    SpvFPFastMathModeAllowRecipMask = 0x8,
    SpvFPFastMathModeAllowContractMask = 0x10000,
    SpvFPFastMathModeAllowReassocMask = 0x20000,
    SpvFPFastMathModeAllowTransformMask = 0x40000,
};

enum {
    SpvLoopControlDontUnrollMask = 0x2,
};

enum {
    SpvMemorySemanticsAcquireReleaseMask = 0x8,
    SpvMemorySemanticsUniformMemoryMask = 0x40,
    SpvMemorySemanticsWorkgroupMemoryMask = 0x100,
    SpvMemorySemanticsMakeAvailableMask = 0x2000,
    SpvMemorySemanticsMakeVisibleMask = 0x4000,
};

enum {
    SpvMemoryAccessAlignedMask = 0x2,
    SpvMemoryAccessMakePointerAvailableMask = 0x8,
    SpvMemoryAccessMakePointerVisibleMask = 0x10,
    SpvMemoryAccessNonPrivatePointerMask = 0x20,
};

enum {
    SpvSourceLanguageUnknown = 0,
};

enum {
    SpvExecutionModelGLCompute = 5,
};

enum {
    SpvAddressingModelPhysicalStorageBuffer64 = 5348,
};

enum {
    SpvMemoryModelVulkan = 3,
};

enum {
    SpvExecutionModeLocalSize = 17,
    SpvExecutionModeDenormPreserve = 4459,
    SpvExecutionModeSignedZeroInfNanPreserve = 4461,
    SpvExecutionModeRoundingModeRTE = 4462,
    SpvExecutionModeShader64BitIndexingEXT = 5427,
    SpvExecutionModeFPFastMathDefault = 6028,
};

enum {
    SpvStorageClassInput = 1,
    SpvStorageClassWorkgroup = 4,
    SpvStorageClassPrivate = 6,
    SpvStorageClassFunction = 7,
    SpvStorageClassPushConstant = 9,
    SpvStorageClassPhysicalStorageBuffer = 5349,
};

enum {
    SpvDecorationBlock = 2,
    SpvDecorationArrayStride = 6,
    SpvDecorationBuiltIn = 11,
    SpvDecorationAliased = 20,
    SpvDecorationNonWritable = 24,
    SpvDecorationNonReadable = 25,
    SpvDecorationOffset = 35,
    SpvDecorationFPFastMathMode = 40,
    SpvDecorationNoContraction = 42,
};

enum {
    SpvBuiltInWorkgroupId = 26,
    SpvBuiltInLocalInvocationIndex = 29,
    SpvBuiltInSubgroupId = 40,
    SpvBuiltInSubgroupLocalInvocationId = 41,
};

enum {
    SpvScopeWorkgroup = 2,
    SpvScopeSubgroup = 3,
    SpvScopeQueueFamily = 5,
};

enum {
    SpvCapabilityShader = 1,
    SpvCapabilityFloat16 = 9,
    SpvCapabilityFloat64 = 10,
    SpvCapabilityInt64 = 11,
    SpvCapabilityInt64Atomics = 12,
    SpvCapabilityInt16 = 22,
    SpvCapabilityInt8 = 39,
    SpvCapabilityGroupNonUniform = 61,
    SpvCapabilityGroupNonUniformShuffle = 65,
    SpvCapabilityFloat8EXT = 4212,
    SpvCapabilityFloat8CooperativeMatrixEXT = 4213,
    SpvCapabilityWorkgroupMemoryExplicitLayoutKHR = 4428,
    SpvCapabilityWorkgroupMemoryExplicitLayout8BitAccessKHR = 4429,
    SpvCapabilityWorkgroupMemoryExplicitLayout16BitAccessKHR = 4430,
    SpvCapabilityStorageBuffer16BitAccess = 4433,
    SpvCapabilityStorageBuffer8BitAccess = 4448,
    SpvCapabilityDenormPreserve = 4464,
    SpvCapabilitySignedZeroInfNanPreserve = 4466,
    SpvCapabilityRoundingModeRTE = 4467,
    SpvCapabilityBFloat16TypeKHR = 5116,
    SpvCapabilityBFloat16CooperativeMatrixKHR = 5118,
    SpvCapabilityVulkanMemoryModel = 5345,
    SpvCapabilityPhysicalStorageBufferAddresses = 5347,
    SpvCapabilityAtomicFloat16VectorNV = 5404,
    SpvCapabilityLongVectorEXT = 5425,
    SpvCapabilityShader64BitIndexingEXT = 5426,
    SpvCapabilityCooperativeMatrixConversionsNV = 5431,
    SpvCapabilityCooperativeMatrixPerElementOperationsNV = 5432,
    SpvCapabilityCooperativeMatrixTensorAddressingNV = 5433,
    SpvCapabilityTensorAddressingNV = 5439,
    SpvCapabilityAtomicFloat32MinMaxEXT = 5612,
    SpvCapabilityAtomicFloat64MinMaxEXT = 5613,
    SpvCapabilityDotProductInput4x8BitPacked = 6018,
    SpvCapabilityDotProduct = 6019,
    SpvCapabilityCooperativeMatrixKHR = 6022,
    SpvCapabilityFloatControls2 = 6029,
    SpvCapabilityAtomicFloat32AddEXT = 6033,
    SpvCapabilityAtomicFloat64AddEXT = 6034,
    SpvCapabilityAtomicFloat16AddEXT = 6095,
    SpvCapabilityDotProductFloat16AccFloat32VALVE = 6912,
};

enum {
    SpvPackedVectorFormatPackedVectorFormat4x8Bit = 0,
};

enum {
    SpvCooperativeMatrixOperandsMatrixASignedComponentsKHRMask = 0x1,
    SpvCooperativeMatrixOperandsMatrixBSignedComponentsKHRMask = 0x2,
    SpvCooperativeMatrixOperandsMatrixCSignedComponentsKHRMask = 0x4,
    SpvCooperativeMatrixOperandsMatrixResultSignedComponentsKHRMask = 0x8,
};

enum {
    SpvCooperativeMatrixLayoutRowMajorKHR = 0,
    SpvCooperativeMatrixLayoutColumnMajorKHR = 1,
};

enum {
    SpvCooperativeMatrixUseMatrixAKHR = 0,
    SpvCooperativeMatrixUseMatrixBKHR = 1,
    SpvCooperativeMatrixUseMatrixAccumulatorKHR = 2,
};

enum {
    SpvTensorClampModeUndefined = 0,
    SpvTensorClampModeConstant = 1,
};

enum {
    SpvTensorAddressingOperandsTensorViewMask = 0x1,
};

enum {
    SpvFPEncodingBFloat16KHR = 0,
    SpvFPEncodingFloat8E4M3EXT = 4214,
    SpvFPEncodingFloat8E5M2EXT = 4215,
};

enum {
    GLSLstd450RoundEven = 2,
    GLSLstd450FAbs = 4,
    GLSLstd450SAbs = 5,
    GLSLstd450Floor = 8,
    GLSLstd450Ceil = 9,
    GLSLstd450Exp2 = 29,
    GLSLstd450Sqrt = 31,
    GLSLstd450InverseSqrt = 32,
    GLSLstd450UMin = 38,
    GLSLstd450SMin = 39,
    GLSLstd450UMax = 41,
    GLSLstd450SMax = 42,
    GLSLstd450Fma = 50,
    GLSLstd450UnpackHalf2x16 = 62,
    GLSLstd450NMin = 79,
    GLSLstd450NMax = 80,
};

enum {
    NonSemanticDebugPrintfDebugPrintf = 1,
};

enum {
    NonSemanticShaderDebugInfo100DebugCompilationUnit = 1,
    NonSemanticShaderDebugInfo100DebugTypeFunction = 8,
    NonSemanticShaderDebugInfo100DebugFunction = 20,
    NonSemanticShaderDebugInfo100DebugScope = 23,
    NonSemanticShaderDebugInfo100DebugSource = 35,
    NonSemanticShaderDebugInfo100DebugFunctionDefinition = 101,
    NonSemanticShaderDebugInfo100DebugLine = 103,
};

/* Instructions that just one enables. */
#define SPIRV_ENABLING_CAPABILITIES \
    {SpvOpTypeRuntimeArray, SpvCapabilityShader}, \
    {SpvOpGroupNonUniformShuffle, SpvCapabilityGroupNonUniformShuffle}, \
    {SpvOpGroupNonUniformShuffleXor, SpvCapabilityGroupNonUniformShuffle}, \
    {SpvOpSDot, SpvCapabilityDotProduct}, \
    {SpvOpSUDot, SpvCapabilityDotProduct}, \
    {SpvOpTypeCooperativeMatrixKHR, SpvCapabilityCooperativeMatrixKHR}, \
    {SpvOpCooperativeMatrixLoadKHR, SpvCapabilityCooperativeMatrixKHR}, \
    {SpvOpCooperativeMatrixStoreKHR, SpvCapabilityCooperativeMatrixKHR}, \
    {SpvOpCooperativeMatrixMulAddKHR, SpvCapabilityCooperativeMatrixKHR}, \
    {SpvOpCooperativeMatrixLoadTensorNV, SpvCapabilityCooperativeMatrixTensorAddressingNV}, \
    {SpvOpCooperativeMatrixStoreTensorNV, SpvCapabilityCooperativeMatrixTensorAddressingNV}, \
    {SpvOpCooperativeMatrixPerElementOpNV, SpvCapabilityCooperativeMatrixPerElementOperationsNV}, \
    {SpvOpTypeTensorLayoutNV, SpvCapabilityTensorAddressingNV}, \
    {SpvOpTypeTensorViewNV, SpvCapabilityTensorAddressingNV}, \
    {SpvOpCreateTensorLayoutNV, SpvCapabilityTensorAddressingNV}, \
    {SpvOpTensorLayoutSetDimensionNV, SpvCapabilityTensorAddressingNV}, \
    {SpvOpTensorLayoutSetStrideNV, SpvCapabilityTensorAddressingNV}, \
    {SpvOpTensorLayoutSliceNV, SpvCapabilityTensorAddressingNV}, \
    {SpvOpTensorLayoutSetClampValueNV, SpvCapabilityTensorAddressingNV}, \
    {SpvOpCreateTensorViewNV, SpvCapabilityTensorAddressingNV},

/* Each has the minor version from which the extension is not needed. */
#define SPIRV_CAPABILITY_EXTENSIONS \
    {SpvCapabilityFloat8EXT, "SPV_EXT_float8", 99}, \
    {SpvCapabilityFloat8CooperativeMatrixEXT, "SPV_EXT_float8", 99}, \
    {SpvCapabilityWorkgroupMemoryExplicitLayoutKHR, "SPV_KHR_workgroup_memory_explicit_layout", 99}, \
    {SpvCapabilityWorkgroupMemoryExplicitLayout8BitAccessKHR, "SPV_KHR_workgroup_memory_explicit_layout", 99}, \
    {SpvCapabilityWorkgroupMemoryExplicitLayout16BitAccessKHR, "SPV_KHR_workgroup_memory_explicit_layout", 99}, \
    {SpvCapabilityStorageBuffer16BitAccess, "SPV_KHR_16bit_storage", 3}, \
    {SpvCapabilityStorageBuffer8BitAccess, "SPV_KHR_8bit_storage", 5}, \
    {SpvCapabilityDenormPreserve, "SPV_KHR_float_controls", 4}, \
    {SpvCapabilitySignedZeroInfNanPreserve, "SPV_KHR_float_controls", 4}, \
    {SpvCapabilityRoundingModeRTE, "SPV_KHR_float_controls", 4}, \
    {SpvCapabilityBFloat16TypeKHR, "SPV_KHR_bfloat16", 99}, \
    {SpvCapabilityBFloat16CooperativeMatrixKHR, "SPV_KHR_bfloat16", 99}, \
    {SpvCapabilityVulkanMemoryModel, "SPV_KHR_vulkan_memory_model", 5}, \
    {SpvCapabilityPhysicalStorageBufferAddresses, "SPV_KHR_physical_storage_buffer", 5}, \
    {SpvCapabilityAtomicFloat16VectorNV, "SPV_NV_shader_atomic_fp16_vector", 99}, \
    {SpvCapabilityLongVectorEXT, "SPV_EXT_long_vector", 99}, \
    {SpvCapabilityShader64BitIndexingEXT, "SPV_EXT_shader_64bit_indexing", 99}, \
    {SpvCapabilityCooperativeMatrixConversionsNV, "SPV_NV_cooperative_matrix2", 99}, \
    {SpvCapabilityCooperativeMatrixPerElementOperationsNV, "SPV_NV_cooperative_matrix2", 99}, \
    {SpvCapabilityCooperativeMatrixTensorAddressingNV, "SPV_NV_cooperative_matrix2", 99}, \
    {SpvCapabilityTensorAddressingNV, "SPV_NV_tensor_addressing", 99}, \
    {SpvCapabilityAtomicFloat32MinMaxEXT, "SPV_EXT_shader_atomic_float_min_max", 99}, \
    {SpvCapabilityAtomicFloat64MinMaxEXT, "SPV_EXT_shader_atomic_float_min_max", 99}, \
    {SpvCapabilityDotProductInput4x8BitPacked, "SPV_KHR_integer_dot_product", 6}, \
    {SpvCapabilityDotProduct, "SPV_KHR_integer_dot_product", 6}, \
    {SpvCapabilityCooperativeMatrixKHR, "SPV_KHR_cooperative_matrix", 99}, \
    {SpvCapabilityFloatControls2, "SPV_KHR_float_controls2", 99}, \
    {SpvCapabilityAtomicFloat32AddEXT, "SPV_EXT_shader_atomic_float_add", 99}, \
    {SpvCapabilityAtomicFloat64AddEXT, "SPV_EXT_shader_atomic_float_add", 99}, \
    {SpvCapabilityAtomicFloat16AddEXT, "SPV_EXT_shader_atomic_float16_add", 99}, \
    {SpvCapabilityDotProductFloat16AccFloat32VALVE, "SPV_VALVE_mixed_float_dot_product", 99},

/* Each has the minor version from which the extension is not needed. */
#define SPIRV_INSTRUCTION_EXTENSIONS \
    {SpvOpSDot, "SPV_KHR_integer_dot_product", 6}, \
    {SpvOpSUDot, "SPV_KHR_integer_dot_product", 6}, \
    {SpvOpAtomicFAddEXT, "SPV_EXT_shader_atomic_float_add", 99},
