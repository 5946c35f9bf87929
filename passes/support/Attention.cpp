#include "support/Attention.h"

#include "support/Builders.h"

#include <numeric>

namespace mlir::lowering {

static int64_t countRepeats(Value tensor, int64_t dim);

/// 0 if the input does not vary along `dim` at all.
static int64_t countInputRepeats(linalg::GenericOp op, OpOperand *input,
                                 int64_t dim) {
  AffineExpr loop = getAffineDimExpr(dim, op.getContext());
  int64_t repeats = 0;
  for (auto [position, index] :
       llvm::enumerate(op.getMatchingIndexingMap(input).getResults())) {
    if (!index.isFunctionOfDim(dim))
      continue;
    int64_t own = 1;
    auto quotient = dyn_cast<AffineBinaryOpExpr>(index);
    if (index == loop)
      own = countRepeats(input->get(), int64_t(position));
    else if (index.getKind() == AffineExprKind::FloorDiv &&
             quotient.getLHS() == loop)
      own = cast<AffineConstantExpr>(quotient.getRHS()).getValue();
    repeats = std::gcd(repeats, own);
  }
  return repeats;
}

/// For a reshape that keeps the dimensions after `dim`.
static int64_t countReshapedRepeats(ReshapeOp op, int64_t dim) {
  Sizes from = getStatedShape(op.getSource()), to = getStatedShape(op);
  size_t inner = to.size() - dim - 1;
  if (from.size() <= inner ||
      ArrayRef(from).take_back(inner) != ArrayRef(to).take_back(inner))
    return 1;
  return std::gcd(
      countRepeats(op.getSource(), int64_t(from.size() - inner) - 1),
      op.getType().getDimSize(dim));
}

/// A divisor of the size of `dim`, along which `tensor` has runs of so many
/// equal slices.
static int64_t countRepeats(Value tensor, int64_t dim) {
  int64_t size = typeOf(tensor).getDimSize(dim);
  if (size <= 1)
    return 1;
  if (auto reshape = tensor.getDefiningOp<ReshapeOp>())
    return countReshapedRepeats(reshape, dim);
  auto map = tensor.getDefiningOp<linalg::GenericOp>();
  if (!map || map.getNumReductionLoops() > 0 || map.hasIndexSemantics())
    return 1;
  for (OpOperand *input : map.getDpsInputOperands())
    size = std::gcd(size, countInputRepeats(map, input, dim));
  return size;
}

int64_t countSharingHeads(AttentionOp op) {
  int64_t heads = op.getType().getRank() - 3;
  if (heads < 0)
    return 1;
  return std::gcd(countRepeats(op.getKey(), heads),
                  countRepeats(op.getValue(), heads));
}

} // namespace mlir::lowering
