// From the handed-over program to fused kernels. These passes know no chip, but
// the pipeline's option `gpu` sets options of some, and leaves others out.

include "mlir/Pass/PassBase.td"

class GraphPass<string flag, string anchor = "::mlir::func::FuncOp">
    : Pass<"lowering-" # flag, anchor> {
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::lowering::LoweringDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"
  ];
}

def ExpandComposites : GraphPass<"expand-composites", "::mlir::ModuleOp"> {
  let summary = "Replace each composite by the ops of its kernel, or its body";
  let description = [{
    Attention, softmax, gelu, resize, grid sampling and the norms become ops with a
    kernel of their own. A composite that its kernel does not cover (another name,
    version or dtype, say) is replaced by its body, which means the same. For f16
    and bf16, the f32 kernel goes between two conversions. Quantizing and
    dequantizing become `lowering.quantize` and `lowering.decode`. For a CPU, a
    Fourier transform becomes `lowering.fourier`.

    Version 2 of attention puts its soft cap, bias, mask and roundings in the
    region of `lowering.attention`. Version 2 of gelu or of a norm is its body,
    which has the model's own roundings.
  }];
  let options = [
    Option<"gpu", "gpu", "bool", "false", "Whether the kernels are a GPU's">
  ];
}

def HoistQuantization : GraphPass<"hoist-quantization"> {
  let summary = "Quantize before pads, concatenation and max pools, not after";
  let description = [{
    Those then move bytes, and the quantizing joins the kernel that computes its
    input. Where it meets a decode of equal parameters, both vanish, and a
    ReLU or a clamp before it only narrows its bounds. A pad with
    the zero point goes behind a decode, where a convolution absorbs it.
  }];
}

def LowerControlFlow : GraphPass<"lower-control-flow"> {
  let summary = "Make loops and branches pass sizes and integers as scalars";
  let description = [{
    An `scf.while` becomes a `lowering.loop`, with its condition computed before
    the loop and again at the end of the body. Each dynamic size travels beside
    its tensor as an index, and a 0-d tensor of integers becomes a scalar.
  }];
}

def LowerDots : GraphPass<"lower-dots", "::mlir::ModuleOp"> {
  let summary = "Turn dots into matmuls, or else reductions";
  let description = [{
    Transposes and reshapes bring the operands to `[b.., m.., k]` and
    `[b.., k, n]`. They cost nothing if a neighbour absorbs them. A product of two
    vectors is a sum.
  }];
  let options = [
    Option<"gpu", "gpu", "bool", "false",
           "Make matmuls only of f32, and not of f64 or of widened bytes">
  ];
}

def LowerTransposedConvolutions
    : GraphPass<"lower-transposed-convolutions", "::mlir::ModuleOp"> {
  let summary = "Compute strided transposed convolutions without their zeros";
  let description = [{
    Output pixels that are equal modulo the stride use the same taps. Each such
    phase becomes more output channels of a plain convolution, and the phases
    are then interleaved. With a dilation, each phase has its own convolution. A
    depthwise one becomes a reduction.
  }];
}

def DeferResizes : GraphPass<"defer-resizes"> {
  let summary = "Enlarge an image after its 1x1 convolution, and not before";
  let description = [{
    One op mixes pixels and the other channels, so either order gives the same
    sums, and this one has fewer products. A convolution of concatenated images
    becomes a sum of convolutions, each at its own size.
  }];
}

def LowerFilterGradients : GraphPass<"lower-filter-gradients"> {
  let summary = "Turn the gradient of a convolution's filter into sums of products";
  let description = [{
    StableHLO writes it as a convolution whose channels are the images. It
    becomes a `lowering.correlate`, which reads the pixels channels-last and in
    place, and a sum of that one's parts. A depthwise filter's is a reduction.
  }];
  let options = [
    Option<"gpu", "gpu", "bool", "false", "Store the windows, for a matrix product">
  ];
}

def LowerConvolutions : GraphPass<"lower-convolutions", "::mlir::ModuleOp"> {
  let summary = "Turn convolutions into channels-last ones between transposes";
  let description = [{
    A zero pad of the input joins the convolution's own padding. Convolutions
    that cannot fill a register tile, such as depthwise ones, become reductions
    over a window.
  }];
  let options = [
    Option<"gpu", "gpu", "bool", "false", "Take a tile for f32, and not for f64">
  ];
}

def LowerPools : GraphPass<"lower-pools"> {
  let summary = "Turn pools into a pad and a reduction over a window";
  let description = [{
    A pool whose windows are the prefixes of one dimension becomes a scan.
  }];
}

def LowerGathers : GraphPass<"lower-gathers"> {
  let summary = "Turn gathers into maps that read at a clamped index";
  let description = [{
    StableHLO clamps each start, so that the slice lies inside its source.
  }];
}

def LowerSorts : GraphPass<"lower-sorts"> {
  let summary = "Turn sorts into an argsort and maps that read in its order";
  let description = [{
    Only the inputs that the comparison reads are the argsort's keys.
  }];
}

def ResolveSizes : GraphPass<"resolve-sizes"> {
  let summary = "Compute every dynamic size with scalars";
  let description = [{
    StableHLO keeps sizes in tensors. Afterwards they are index arithmetic that
    reads a tensor only for a number that comes from data. Arguments that share
    a symbol share its value, loops carry only what changes, and every op states
    its result's sizes.
  }];
}

def SpecializeSorts : GraphPass<"specialize-sorts"> {
  let summary = "Sort by integers, and only the ranks that are read";
  let description = [{
    An argsort that compares one key of each element becomes a `lowering.order`
    of integers in the same order. If the results are all cut to one stretch, as
    for `topk` or `median`, it selects that stretch.
  }];
}

def SplitIndices : GraphPass<"split-indices"> {
  let summary = "Read the entries of an index vector where they come from";
  let description = [{
    StableHLO stacks the indices of a gather or a scatter, and that stack need
    not be stored. A scatter with an entry that counts along a dimension of its
    windows is marked `ascends`.
  }];
}

def NarrowProducts : GraphPass<"narrow-products", "::mlir::ModuleOp"> {
  let summary = "Give products the narrow tensors that their factors came from";
  let description = [{
    A factor that only converts, dequantizes and rearranges a narrow tensor
    becomes one `lowering.decode` of that tensor, rearranged. A scale that is
    the same all along a sum is applied to the sum, so a product of two
    quantized tensors is exact in i32. A depthwise convolution sums the same
    whole numbers in f32.
  }];
  let options = [
    Option<"gpu", "gpu", "bool", "false",
           "Narrow only factors that are all f16 or all bf16, for tensor cores">
  ];
}

def LowerQuantization : GraphPass<"lower-quantization"> {
  let summary = "Turn quantizing, decoding and unpacking into maps";
  let description = [{
    Only a decode that is marked as a product's `factor` stays.
  }];
}

def FormAppends : GraphPass<"form-appends"> {
  let summary = "Append to a loop's growing tensor instead of copying it";
  let description = [{
    Where a carried tensor's next value is itself followed by more rows, the
    concatenation becomes a scatter that writes only those rows.
  }];
}

def PropagateLayouts : GraphPass<"propagate-layouts"> {
  let summary = "Move transposes towards the results until they cancel";
  let description = [{
    Transposes and broadcasts fold into their users' indexing maps. An op that
    reads a transposed activation then computes its result in the order in which
    that activation is stored. So channels-last spreads from one convolution to
    the next, and out of a branch whose sides both end in it.
  }];
}

def LowerResizes : GraphPass<"lower-resizes"> {
  let summary = "Turn resizes into tables of taps and the ops that read them";
  let description = [{
    Each resized axis gets a table of source indices and one of weights. They
    depend on sizes alone, so with static sizes they are computed only once.
    One map reads them where the taps are few and close together, and an axis gets
    a map of its own where that spares many. Antialiasing, bytes and rows that a map
    would read one element at a time take a `lowering.resample` for an axis.
  }];
  let options = [
    Option<"separate", "separate", "bool", "true",
           "Whether an axis may get an op of its own">
  ];
}

def LowerGroupNorms : GraphPass<"lower-group-norms"> {
  let summary = "Turn group norms into rows, or reductions where channels are last";
  let description = [{
    With channels last, a group is no row. Its mean and variance are then summed
    for all channels at once, which spares two transposes.
  }];
}

def SplitDeepProducts : GraphPass<"split-deep-products"> {
  let summary = "Sum a very deep matrix product in parts";
  let description = [{
    A tile would otherwise read its whole panel from memory. The parts are a
    batch of products, and their number follows from the depth alone.
  }];
}

def SplitReductions : GraphPass<"split-reductions"> {
  let summary = "Reduce in two steps where one would be slow";
  let description = [{
    A reduction with few results first reduces parts, which threads share. So
    does one down long columns, which then reads few rows at a time. The parts
    follow from the sizes alone, so no result depends on the number of threads.
    Reduced dimensions that lie together in memory become one. A few rows times a
    tall matrix that is no weight are such a sum of columns, and so need no packing.
  }];
}

def EmulateSmallFloats : GraphPass<"emulate-small-floats"> {
  let summary = "Store 16-bit and 8-bit floats as integers, and compute in f32";
  let description = [{
    Each op rounds its result, as eager does. No later pass sees these types,
    except for f16 and bf16 between the two steps of a conversion.
  }];
}

def VerifyGraph : GraphPass<"verify-graph"> {
  let summary = "Report every op and type that kernels cannot be made of";
  let description = [{
    Ops that come from one op of the model give one error, which names it.
  }];
}

def FormKernels : GraphPass<"form-kernels"> {
  let summary = "Group the ops into kernels";
  let description = [{
    A root takes the elementwise ops after it as its epilogue. Any other op is
    computed where it is read, unless that would compute it more than once or at
    every call when it is constant. Afterwards only kernels compute tensors.
  }];
}
