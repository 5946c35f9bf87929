// A gather whose lanes are close together in one row, as in a resize. It loads
// that stretch of the row in whole vectors, and permutes them.

#include "emit/Elements.h"

#include <cmath>

namespace mlir::lowering {

constexpr int64_t kNarrowestPermute = 4;

/// `vector` cut to `lanes` lanes, or with its last lane repeated.
static Value resize(ImplicitLocOpBuilder &b, Value vector, int64_t lanes) {
  int64_t had = countLanes(vector);
  if (had == 1 || had == lanes)
    return spread(b, vector, lanes);
  auto picks = llvm::map_to_vector(
      llvm::seq(lanes), [&](int64_t lane) { return std::min(lane, had - 1); });
  return vector::ShuffleOp::create(b, vector, vector, picks);
}

Value Elements::getNearby(Value tensor, ArrayRef<Index> index, double slope) {
  int64_t lanes = index.empty() ? 1 : index.back().getLanes();
  if (code.isForGpu || lanes < kNarrowestPermute ||
      countLanes(index.drop_back()) > 1 ||
      !getElementTypeOrSelf(tensor).isF32())
    return get(tensor, index);

  auto width = int64_t(llvm::PowerOf2Ceil(lanes));
  auto reach = int64_t(std::ceil(slope * double(lanes - 1))) + 1;
  auto length = int64_t(llvm::alignTo(reach, width));
  Index row = getShape(tensor).back();
  length = std::clamp<int64_t>(row.getConstant().value_or(length), 1, length);

  Value positions = resize(b, code.indices.emit(index.back()), width);
  Index first = 0;
  if (row != length)
    first = code.indices.min(
        code.indices.get(vector::ExtractOp::create(b, positions, 0)),
        row - length);
  auto narrow = [&](Value indices) -> Value {
    Type type = withLanes(b.getI32Type(), countLanes(indices));
    return spread(b, b.createOrFold<arith::IndexCastOp>(type, indices), width);
  };
  Value offsets = arith::SubIOp::create(b, narrow(positions),
                                        narrow(code.indices.emit(first)));
  auto isBelow = [&](int64_t limit) -> Value {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, offsets,
                                 narrow(code.indices.emit(limit)));
  };

  auto permute = [&]() -> Values {
    Value result;
    for (int64_t done = 0; done < length; done += width) {
      Index lane = code.indices.getLaneNumber(std::min(width, length - done));
      Value chunk = get(tensor, join(index.drop_back(), first + done + lane));
      chunk = PermuteOp::create(b, withLanes(b.getF32Type(), width),
                                resize(b, chunk, width), offsets);
      result = result ? arith::SelectOp::create(b, isBelow(done), result, chunk)
                      : chunk;
    }
    return {resize(b, result, lanes)};
  };
  // The slope is only a hint, and a dynamic row may be shorter than the
  // stretch.
  Value fits = vector::ReductionOp::create(b, vector::CombiningKind::AND,
                                           isBelow(length));
  return code.branch(
      code.isWithin(length - 1, row, fits), withLanes(b.getF32Type(), lanes),
      permute,
      [&]() -> Values { return {spread(b, get(tensor, index), lanes)}; })[0];
}

} // namespace mlir::lowering
