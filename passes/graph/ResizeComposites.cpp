#include "graph/Composite.h"

#include "graph/ResizeTaps.h"
#include "llvm/ADT/StringSwitch.h"

namespace mlir::lowering {

template <Interpolation mode, bool antialias = false>
static Value expandResize(ImplicitLocOpBuilder &b, Composite resize) {
  RankedTensorType type = resize.type();
  Type element = type.getElementType();
  bool blends = countTaps(mode) > 1;
  bool isBytes = element.isInteger(8) && resize.isUnsigned(resize.input());
  if (element != getElementTypeOrSelf(resize.input()) ||
      (blends && !isBytes && !element.isF32() && !element.isF64()))
    return resize.decline("the kernel blends floats or uint8, and keeps their "
                          "dtype");
  if (resize.isForGpu() && (antialias || (blends && isBytes)))
    return resize.decline(
        "a GPU's kernel neither antialiases nor blends uint8");

  auto axes = llvm::to_vector(llvm::seq<int64_t>(2, type.getRank()));
  SmallVector<double> scales(axes.size(), 0);
  if (auto given = resize.get<DenseFPElementsAttr>("scale_factors"))
    scales = llvm::to_vector(given.getValues<double>());
  else if (!resize.operands("scale_factors").empty())
    return resize.decline("the kernel needs a constant scale_factor, and this "
                          "one is known only at run time");

  Sizes sizes = getSizes(b, resize.input());
  SmallVector<Value> runTimeSizes = resize.operands("output_size");
  for (auto [i, axis] : llvm::enumerate(axes)) {
    if (!type.isDynamicDim(axis)) {
      sizes[axis] = b.getIndexAttr(type.getDimSize(axis));
      continue;
    }
    if (runTimeSizes.size() != axes.size())
      return resize.decline("for a dynamic result the kernel needs {0} "
                            "`output_size` operands, and this has {1}",
                            axes.size(), runTimeSizes.size());
    Value size = tensor::ExtractOp::create(b, runTimeSizes[i], ValueRange());
    sizes[axis] =
        arith::IndexCastOp::create(b, b.getIndexType(), size).getResult();
  }
  return ResizeOp::create(
      b, type, resize.input(), mode, axes, scales, resize.flag("align_corners"),
      antialias, resize.flag("channels_last"), getDynamicSizes(b, type, sizes));
}

Expansion findSamplingExpansion(StringRef name) {
  return llvm::StringSwitch<Expansion>(name)
      .Cases({"aten.upsample_nearest1d.vec", "aten.upsample_nearest2d.vec",
              "aten.upsample_nearest3d.vec"},
             expandResize<Interpolation::Nearest>)
      .Cases({"aten._upsample_nearest_exact1d.vec",
              "aten._upsample_nearest_exact2d.vec",
              "aten._upsample_nearest_exact3d.vec"},
             expandResize<Interpolation::NearestExact>)
      .Cases({"aten.upsample_linear1d.vec", "aten.upsample_bilinear2d.vec",
              "aten.upsample_trilinear3d.vec"},
             expandResize<Interpolation::Linear>)
      .Case("aten.upsample_bicubic2d.vec", expandResize<Interpolation::Cubic>)
      .Case("aten._upsample_bilinear2d_aa.vec",
            expandResize<Interpolation::Linear, true>)
      .Case("aten._upsample_bicubic2d_aa.vec",
            expandResize<Interpolation::Cubic, true>)
      .Case("aten._upsample_lanczos2d_aa.vec",
            expandResize<Interpolation::Lanczos, true>)
      .Case("aten.grid_sampler.default", expandGridSample)
      .Default(nullptr);
}

} // namespace mlir::lowering
