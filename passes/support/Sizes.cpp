#include "support/Sizes.h"

#include "dialect/Dialect.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

namespace mlir::lowering {

std::optional<ValueRange> getStatedSizes(Value tensor) {
  if (typeOf(tensor).hasStaticShape())
    return ValueRange();
  if (auto sized = tensor.getDefiningOp<SizedOp>())
    return ValueRange(sized.getSizes());
  if (auto empty = tensor.getDefiningOp<tensor::EmptyOp>())
    return ValueRange(empty.getDynamicSizes());
  if (auto op = tensor.getDefiningOp<DestinationStyleOpInterface>())
    return getStatedSizes(op.getTiedOpOperand(cast<OpResult>(tensor))->get());
  return std::nullopt;
}

Sizes getStatedShape(Value tensor) {
  return getMixedValues(typeOf(tensor).getShape(), *getStatedSizes(tensor),
                        tensor.getContext());
}

Sizes getSizes(ImplicitLocOpBuilder &b, Value tensor) {
  if (std::optional<ValueRange> stated = getStatedSizes(tensor))
    return getMixedValues(typeOf(tensor).getShape(), *stated, b);
  return tensor::getMixedSizes(b, b.getLoc(), tensor);
}

RankedTensorType getTensorType(ArrayRef<Size> sizes, Type elementType) {
  return RankedTensorType::get(decomposeMixedValues(sizes).first, elementType);
}

SmallVector<Value> getDynamicSizes(ImplicitLocOpBuilder &b, ShapedType type,
                                   ArrayRef<Size> sizes) {
  SmallVector<Value> dynamic;
  for (auto [extent, size] : llvm::zip_equal(type.getShape(), sizes))
    if (ShapedType::isDynamic(extent))
      dynamic.push_back(toValue(b, size));
  return dynamic;
}

Value toValue(ImplicitLocOpBuilder &b, Size size) {
  return getValueOrCreateConstantIndexOp(b, b.getLoc(), size);
}

SmallVector<Value> toValues(ImplicitLocOpBuilder &b, ArrayRef<Size> sizes) {
  return getValueOrCreateConstantIndexOp(b, b.getLoc(), sizes);
}

template <typename Op>
static Size combine(ImplicitLocOpBuilder &b, Size lhs, Size rhs) {
  Value left = toValue(b, lhs), right = toValue(b, rhs);
  return getAsOpFoldResult(b.createOrFold<Op>(left, right));
}

Size add(ImplicitLocOpBuilder &b, Size lhs, Size rhs) {
  return combine<arith::AddIOp>(b, lhs, rhs);
}

Size add(ImplicitLocOpBuilder &b, Size lhs, int64_t rhs) {
  return add(b, lhs, b.getIndexAttr(rhs));
}

Size multiply(ImplicitLocOpBuilder &b, Size lhs, Size rhs) {
  return combine<arith::MulIOp>(b, lhs, rhs);
}

Size multiply(ImplicitLocOpBuilder &b, Size lhs, int64_t rhs) {
  return multiply(b, lhs, b.getIndexAttr(rhs));
}

Size product(ImplicitLocOpBuilder &b, ArrayRef<Size> sizes) {
  Size result = b.getIndexAttr(1);
  for (Size size : sizes)
    result = multiply(b, result, size);
  return result;
}

Size divideCeil(ImplicitLocOpBuilder &b, Size size, int64_t divisor) {
  return combine<arith::DivUIOp>(b, add(b, size, divisor - 1),
                                 b.getIndexAttr(divisor));
}

int64_t estimateElements(ArrayRef<int64_t> shape) {
  constexpr uint64_t kTypicalSize = 96;
  constexpr uint64_t kMostElements = uint64_t{1} << 40;
  uint64_t elements = 1;
  for (int64_t size : shape) {
    uint64_t guess = ShapedType::isDynamic(size) ? kTypicalSize : size;
    elements =
        std::min(llvm::SaturatingMultiply(elements, guess), kMostElements);
  }
  return static_cast<int64_t>(elements);
}

} // namespace mlir::lowering
