// Shorthands for building and recognising tensor ops.

#ifndef LOWERING_SUPPORT_BUILDERS_H
#define LOWERING_SUPPORT_BUILDERS_H

#include "dialect/Dialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "support/Sizes.h"

namespace mlir::lowering {

/// An input of a `linalg.generic`, and its index in terms of the loops.
struct Input {
  Value tensor;
  SmallVector<AffineExpr> index;
};

/// The loop indices `first`, `first + 1` and so on.
SmallVector<AffineExpr> getLoops(MLIRContext *context, int64_t count,
                                 int64_t first = 0);

/// Reads `tensor` as broadcasting would in a result of rank `rank`.
Input broadcastInput(Value tensor, int64_t rank);

/// Reads `blocks`, which has one element for each block of a tensor of `shape`,
/// where that tensor is read at `index`.
Input readBlocks(Value blocks, ArrayRef<int64_t> shape,
                 ArrayRef<AffineExpr> index);

/// Computes one element from one element of each input.
using ElementFn = function_ref<Value(ImplicitLocOpBuilder &, ValueRange)>;

/// A `linalg.generic` with one parallel loop for each of `sizes`.
linalg::GenericOp createMap(ImplicitLocOpBuilder &b, ArrayRef<Size> sizes,
                            Type elementType, ArrayRef<Input> inputs,
                            ElementFn compute);

/// Like `createMap`, with `reductions` more loops. `compute` also gets the
/// accumulator, last, which starts as the scalar `init`.
linalg::GenericOp createReduction(ImplicitLocOpBuilder &b, ArrayRef<Size> sizes,
                                  Value init, int64_t reductions,
                                  ArrayRef<Input> inputs, ElementFn compute);

/// Applies the binary `Op` to a tensor and another input.
template <typename Op>
Value createBinary(ImplicitLocOpBuilder &b, Value lhs, const Input &rhs) {
  RankedTensorType type = typeOf(lhs);
  Input whole = {lhs, getLoops(b.getContext(), type.getRank())};
  return createMap(b, getSizes(b, lhs), type.getElementType(), {whole, rhs},
                   [](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
                     return Op::create(b, x[0], x[1]);
                   })
      .getResult(0);
}

/// `value`, a scalar or a tensor, converted to `element`. Integers have a sign
/// unless `isUnsigned`.
Value createConversion(ImplicitLocOpBuilder &b, Value value, Type element,
                       bool isUnsigned = false);

/// Gives `op` its body: a function of two scalars of type `element`.
void addBinaryBody(Operation *op, Type element, ElementFn compute);

/// `lhs * rhs + sum`, for floats (as one rounding if possible) or integers.
Value createMultiplyAdd(ImplicitLocOpBuilder &b, Value lhs, Value rhs,
                        Value sum);

/// The polynomial in `x` with these coefficients, from the highest power down.
Value createPolynomial(ImplicitLocOpBuilder &b, Value x,
                       ArrayRef<double> coefficients);

/// A float constant of the scalar or vector `type`.
Value createFloat(ImplicitLocOpBuilder &b, Type type, double value);

/// An integer constant of the scalar, vector or tensor `type`, modulo its
/// range.
Value createInteger(ImplicitLocOpBuilder &b, Type type, int64_t value);

/// A 0-d tensor that holds zero.
Value createZero(ImplicitLocOpBuilder &b, Type elementType);

/// A tensor that only rearranges or repeats the elements of `input`.
Value createView(ImplicitLocOpBuilder &b, ArrayRef<Size> sizes,
                 const Input &input);

/// Dimension `i` of the result is dimension `order[i]` of `source`.
Value createTranspose(ImplicitLocOpBuilder &b, Value source,
                      ArrayRef<int64_t> order);

Value createReshape(ImplicitLocOpBuilder &b, Value source,
                    ArrayRef<Size> sizes);

Value createPad(ImplicitLocOpBuilder &b, Value source, Value value,
                ArrayRef<Size> sizes, ArrayRef<int64_t> offsets,
                ArrayRef<int64_t> strides = {});

/// A copy of `op`, which only moves or picks elements, that has `operands` as
/// its first ones. Its result has their element type.
Value cloneOnto(ImplicitLocOpBuilder &b, Operation *op, ValueRange operands);

/// Normalises `source` as if it had the shape `rows`.
Value createNormalize(ImplicitLocOpBuilder &b, Value source,
                      ArrayRef<Size> rows, double epsilon, bool center,
                      int64_t rowRank = 1);

/// `tensor` with a type that knows more or fewer of its sizes.
Value createCast(ImplicitLocOpBuilder &b, Value tensor, RankedTensorType type);

/// Replaces `op` by `value`, whose type may know more or fewer of its sizes.
void replaceOp(ImplicitLocOpBuilder &b, Operation *op, Value value);

/// Replaces each `Op` in `root`, in order, by the value that `lower` builds.
template <typename Op, typename... Context>
void lowerEach(Operation *root,
               Value (*lower)(ImplicitLocOpBuilder &, Op, Context &...),
               Context &...context) {
  root->walk([&](Op op) {
    ImplicitLocOpBuilder b(op.getLoc(), op);
    replaceOp(b, op, lower(b, op, context...));
  });
}

/// True for a `linalg.generic` that only yields its one input.
bool isView(linalg::GenericOp op);

/// True for a map that is marked `lowering.widens`.
bool isWidening(Operation *op);

void markWidening(Operation *op);

/// The `order` of `createTranspose`, if `op` is a transpose.
std::optional<SmallVector<int64_t>> matchTranspose(Operation *op);

/// True for an op that reads no data: a literal, an empty or filled tensor, or
/// a view of one. Many ops of the user's share it, so its location tells
/// nothing.
bool isFiller(Operation *op);

/// Records that `op` now does the work of `other` too.
void absorbLocation(Operation *op, Operation *other);

/// Names the kernel that will be built around `op`.
void setLabel(Operation *op, StringRef label);

bool hasLabel(Operation *op, StringRef label);

/// Erases the unused pure ops of `block` and of the control flow in it.
void eraseDeadOps(Block &block);

} // namespace mlir::lowering

#endif
