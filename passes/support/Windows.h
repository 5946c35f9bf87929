// The geometry that convolution and pooling share.

#ifndef LOWERING_SUPPORT_WINDOWS_H
#define LOWERING_SUPPORT_WINDOWS_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "support/Sizes.h"

namespace mlir::lowering {

/// How many windows fit in a dimension of `size` elements plus `padding`.
inline Size countWindows(ImplicitLocOpBuilder &b, Size size, int64_t padding,
                         int64_t window, int64_t stride, int64_t dilation) {
  // Padding that keeps the size gives `size` itself, and no new value.
  int64_t change = padding - (window - 1) * dilation;
  Size starts = add(b, size, change);
  if (change < 0)
    starts = getAsOpFoldResult(b.createOrFold<arith::MaxSIOp>(
        toValue(b, starts), arith::ConstantIndexOp::create(b, 0)));
  return divideCeil(b, starts, stride);
}

} // namespace mlir::lowering

#endif
